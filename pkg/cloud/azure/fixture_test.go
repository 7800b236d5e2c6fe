package azure

import (
	"bytes"
	"context"
	"flag"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/azuresim"
)

const (
	vmName  = "shoot--p--c-worker-z1-abcde"
	cluster = "Shoot--p--c"
	canary  = "canary-that-must-not-remain"
	payload = "#!/bin/sh\necho " + canary + "\n"
)

// unsafeText matches userdata, the simulator's secrets, tokens and signatures, and IDs that differ at each call.
var unsafeText = regexp.MustCompile(canary + `|Sim8Q|eyJ|simtoken|simsig|[0-9a-f]{8}-[0-9a-f]{4}|/operations/[0-9a-f]`)

// These tests mostly wait for a poll, so more can run at once than there are cores.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "12"); err != nil {
		panic(err)
	}
	m.Run()
}

// fixture is a simulator with one VM, and a client for it.
type fixture struct {
	*azuresim.Cloud
	t      *testing.T
	driver cloud.Driver
	client cloud.Client
	ref    cloud.Ref
	// tamper, if set, changes the replies, for what the simulator never sends.
	tamper func(*http.Response)
}

func newFixture(t *testing.T, options azuresim.Options) *fixture {
	t.Helper()
	f := &fixture{Cloud: azuresim.Start(options), t: t}
	t.Cleanup(f.Close)
	caller := cloud.NewCaller(0, nil)
	caller.HTTP.Transport = f
	f.driver = New(caller, f.URL(), f.URL())
	f.connect(f.Credentials())
	f.ref = f.create(vmName, payload)
	return f
}

// RoundTrip reaches the simulator and nothing else.
func (f *fixture) RoundTrip(request *http.Request) (*http.Response, error) {
	if !strings.HasPrefix(request.URL.String(), f.URL()+"/") {
		f.t.Errorf("the driver tried to reach %s", request.URL.Host)
		return nil, http.ErrNotSupported
	}
	reply, err := f.HTTPClient().Transport.RoundTrip(request)
	if err == nil && f.tamper != nil {
		f.tamper(reply)
	}
	return reply, err
}

// answer replaces the reply to each request whose path has that part.
func (f *fixture) answer(pathPart string, status int, body string) {
	f.tamper = func(reply *http.Response) {
		if strings.Contains(reply.Request.URL.Path, pathPart) {
			_ = reply.Body.Close()
			reply.StatusCode, reply.Body = status, io.NopCloser(bytes.NewBufferString(body))
		}
	}
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) connect(secrets cloud.Secrets) {
	f.t.Helper()
	var err error
	f.client, err = f.driver.Connect(secrets)
	f.must(err)
}

func (f *fixture) create(name, userData string) cloud.Ref {
	f.t.Helper()
	spec := f.ProviderSpec(cluster)
	vm, err := f.Create(name, spec, []byte(userData))
	f.must(err)
	return cloud.Ref{Machine: name, ProviderID: vm.MachineProviderID, Spec: spec}
}

func (f *fixture) tryRead() error {
	_, err := f.client.Read(f.t.Context(), f.ref)
	return err
}

func (f *fixture) read() *instance {
	f.t.Helper()
	found, err := f.client.Read(f.t.Context(), f.ref)
	f.must(err)
	return found.(*instance)
}

func (f *fixture) finish(operation cloud.Operation, err error) error {
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(f.t.Context(), 2*time.Minute)
	defer cancel()
	return operation.Wait(ctx)
}

func (f *fixture) write(to *instance, content string) error {
	return f.finish(to.Write(f.t.Context(), map[cloud.SlotName][]byte{slot: []byte(content)}))
}

func (f *fixture) wipe() error { return f.finish(f.read().Wipe(f.t.Context())) }

func (f *fixture) userData() string {
	vm, _ := f.Get(vmName)
	return string(vm.UserData[slot])
}

func (f *fixture) count(op string) (n int) {
	for _, call := range f.Gate().Calls() {
		if call.Op == op {
			n++
		}
	}
	return n
}

// inject gives the next calls of an operation a fault each.
func (f *fixture) inject(op string, faults ...sim.Fault) {
	before := f.count(op)
	f.Gate().Intercept(func(call sim.Call) sim.Fault {
		if i := f.count(op) - before - 1; call.Op == op && i < len(faults) {
			return faults[i]
		}
		return sim.Fault{}
	})
}

// wantError also checks that the message is safe to show.
func wantError(t *testing.T, err error, kind cloud.Kind, text string) {
	t.Helper()
	if err == nil || cloud.KindOf(err) != kind || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %s %q, want %s with %q", cloud.KindOf(err), err, kind, text)
	}
	if found := unsafeText.FindString(err.Error()); found != "" {
		t.Errorf("the message %q shows %q", err, found)
	}
}
