package aws

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

const (
	vmName  = "worker-1"
	payload = "#!/bin/bash\necho the-provisioning-script\n"
)

// fixture is a simulator with one VM, and a client of it.
type fixture struct {
	*awssim.Cloud
	t      *testing.T
	caller *cloud.Caller
	client *client
	ref    cloud.Ref
}

func newFixture(t *testing.T, options awssim.Options) *fixture {
	t.Helper()
	f := &fixture{Cloud: awssim.Start(options), t: t, caller: cloud.NewCaller(0, nil)}
	t.Cleanup(f.Close)
	f.ref, f.client = f.create(vmName), f.connect(f.Credentials())
	return f
}

func (f *fixture) create(name string) cloud.Ref {
	f.t.Helper()
	spec := f.ProviderSpec("shoot--a")
	vm, err := f.Create(name, spec, []byte(payload))
	wantKind(f.t, err, "")
	return cloud.Ref{Machine: name, ProviderID: vm.MachineProviderID, Spec: spec}
}

func (f *fixture) connect(secrets cloud.Secrets) *client {
	f.t.Helper()
	c, err := New(f.caller, f.URL()).Connect(secrets)
	wantKind(f.t, err, "")
	return c.(*client)
}

// answerWith points the client at a server that gives one fixed reply.
func (f *fixture) answerWith(status int, header http.Header, body string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for key, values := range header {
			w.Header()[key] = values
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}))
	f.t.Cleanup(server.Close)
	f.client.driver.endpoint = &server.URL
}

func (f *fixture) read() *instance {
	f.t.Helper()
	found, err := f.client.Read(f.t.Context(), f.ref)
	wantKind(f.t, err, "")
	return found.(*instance)
}

func (f *fixture) await(power cloud.Power) cloud.Status {
	f.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		status, err := f.client.Status(f.t.Context(), f.ref.ProviderID)
		if status.Power == power {
			return status
		}
		if time.Now().After(deadline) {
			f.t.Fatalf("the VM is %s (%v), not %s", status.Power, err, power)
		}
	}
}

func (f *fixture) count(op string) (n int) {
	for _, call := range f.Gate().Calls() {
		if call.Op == op {
			n++
		}
	}
	return n
}

func (f *fixture) fail(op string, fault sim.Fault) (remove func()) {
	return f.Gate().Intercept(func(call sim.Call) sim.Fault {
		if call.Op == op {
			return fault
		}
		return sim.Fault{}
	})
}

func wantKind(t *testing.T, err error, kind cloud.Kind, mentions ...string) {
	t.Helper()
	if cloud.KindOf(err) != kind {
		t.Fatalf("got %q (%v), want %q", cloud.KindOf(err), err, kind)
	}
	for _, text := range mentions {
		if !strings.Contains(err.Error(), text) {
			t.Errorf("%q does not mention %q", err, text)
		}
	}
}
