// Command live runs the conformance suite against one throwaway VM.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/conformance"
)

const callsPerSecond = 5

func main() {
	// These stay caught to the end, so that the VM is started again.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	err := conformance.Run(ctx, cloud.NewCaller(callsPerSecond, nil), os.Args[1:], os.Stdout)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "test-live:", err)
		os.Exit(1)
	}
}
