package sandbox

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// Patience bounds each wait. It is long, so that an overloaded machine is merely
// slow; SANDBOX_PATIENCE=20s gets a failing test's report sooner.
var Patience = func() time.Duration {
	if given, err := time.ParseDuration(os.Getenv("SANDBOX_PATIENCE")); err == nil {
		return given
	}
	return 3 * time.Minute
}()

// Until repeats check until it returns nil. After Patience it gives up with the last error.
func Until(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	for pause := 10 * time.Millisecond; ; pause = min(pause*3/2, 250*time.Millisecond) {
		err := check()
		if _, final := errors.AsType[finalError](err); err == nil || final {
			return err
		}
		if !cloud.Sleep(ctx, pause) {
			return fmt.Errorf("gave up waiting: %w", err)
		}
	}
}

// Final marks an error that ends Until at once.
func Final(err error) error { return finalError{err} }

type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

// claims holds the UDP port of each address that was given out. That keeps every
// test process from giving it out again before the child has begun to listen.
var claims sync.Map

// FreeAddress returns a loopback address for a child to listen on. Its port is
// below the ephemeral range, so no outgoing connection takes it in the meantime.
func FreeAddress() (address string, err error) {
	for range 100 {
		address = net.JoinHostPort(loopback, strconv.Itoa(11000+rand.IntN(21000)))
		var claim net.PacketConn
		if claim, err = net.ListenPacket("udp", address); err != nil {
			continue
		}
		claims.Store(claim, nil)
		var listener net.Listener
		if listener, err = net.Listen("tcp", address); err == nil {
			return address, listener.Close()
		}
	}
	return "", fmt.Errorf("find a free port: %w", err)
}

const loopback = "127.0.0.1"

func portOf(address string) string { return address[len(loopback)+1:] }
