package gcp

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/gcpsim"
)

const (
	vmName  = "worker-1"
	payload = "#!/bin/bash\necho the-provisioning-script\n"
)

// fixture is a simulator with one VM, and a client of it.
type fixture struct {
	*gcpsim.Cloud
	t      testing.TB
	caller *cloud.Caller
	client *client
	ref    cloud.Ref
}

func newFixture(t testing.TB, options gcpsim.Options) *fixture {
	t.Helper()
	f := &fixture{Cloud: gcpsim.Start(options), t: t, caller: cloud.NewCaller(0, nil)}
	t.Cleanup(f.Close)
	f.ref, f.client = f.create(vmName, f.ProviderSpec("shoot--a"), payload), f.connect(f.Credentials())
	return f
}

func (f *fixture) create(name string, spec []byte, userData string) cloud.Ref {
	f.t.Helper()
	vm, err := f.Create(name, spec, []byte(userData))
	wantKind(f.t, err, "")
	return cloud.Ref{Machine: name, ProviderID: vm.MachineProviderID, Spec: spec}
}

func (f *fixture) connect(secrets cloud.Secrets) *client {
	f.t.Helper()
	c, err := New(f.caller, f.URL()+"/").Connect(secrets)
	wantKind(f.t, err, "")
	return c.(*client)
}

// answerWith sends the client's further Compute Engine calls to a server that gives one fixed reply.
func (f *fixture) answerWith(status int, header http.Header, body string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for key, values := range header {
			w.Header()[key] = values
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}))
	f.t.Cleanup(server.Close)
	f.client.service.BasePath = server.URL
}

func (f *fixture) read() *instance {
	f.t.Helper()
	found, err := f.client.Read(f.t.Context(), f.ref)
	wantKind(f.t, err, "")
	return found.(*instance)
}

// blank writes the blank of the first slot, and waits.
func (f *fixture) blank(found *instance) error {
	slot := found.VM().Slots[0]
	op, err := found.Write(f.t.Context(), map[cloud.SlotName][]byte{slot.Name: slot.Blank})
	if err != nil {
		return err
	}
	return op.Wait(f.t.Context())
}

func (f *fixture) ops() (ops []string) {
	for _, call := range f.Gate().Calls() {
		ops = append(ops, call.Op)
	}
	return ops
}

func (f *fixture) count(op string) (n int) {
	for _, made := range f.ops() {
		if made == op {
			n++
		}
	}
	return n
}

// failNext applies the faults to the next calls of op, one each.
func (f *fixture) failNext(op string, faults ...sim.Fault) {
	left := make(chan sim.Fault, len(faults))
	for _, fault := range faults {
		left <- fault
	}
	close(left)
	f.Gate().Intercept(func(call sim.Call) sim.Fault {
		if call.Op == op {
			return <-left
		}
		return sim.Fault{}
	})
}

func wantKind(t testing.TB, err error, kind cloud.Kind, mentions ...string) {
	t.Helper()
	if cloud.KindOf(err) != kind {
		t.Fatalf("got %q (%v), want %q", cloud.KindOf(err), err, kind)
	}
	for _, text := range mentions {
		if text != "" && !strings.Contains(err.Error(), text) {
			t.Errorf("%q does not mention %q", err, text)
		}
	}
}
