package conformance_test

import (
	"encoding/base64"
	"net/url"
	"strings"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// A real cloud cannot be made to fail on demand, so these checks are for the simulators only.
var faults = []struct {
	name  string
	fault sim.Fault
	want  cloud.Kind
}{
	{"throttled", sim.Fault{Fail: sim.Throttle}, cloud.Throttled},
	{"denied", sim.Fault{Fail: sim.Deny}, cloud.Forbidden},
	{"unauthorized", sim.Fault{Fail: sim.Unauthorized}, cloud.InvalidCredentials},
	{"server error", sim.Fault{Fail: sim.ServerError}, cloud.Transient},
	{"refused", sim.Fault{Fail: sim.Refuse}, cloud.Refused},
	{"request lost", sim.Fault{DropRequest: true}, cloud.Transient},
	{"reply lost", sim.Fault{DropReply: true}, cloud.Transient},
}

func TestFailedWrite(t *testing.T) {
	eachCloud(t, func(t *testing.T, provider string) {
		for _, tc := range faults {
			t.Run(tc.name, func(t *testing.T) {
				message := failedWrite(t, provider, tc.fault, tc.want)
				if again := failedWrite(t, provider, tc.fault, tc.want); again != message {
					t.Errorf("the message varies: %q, then %q", message, again)
				}
			})
		}
	})
}

// failedWrite checks the error of a write that meets a fault, and returns its message.
func failedWrite(t *testing.T, provider string, fault sim.Fault, want cloud.Kind) string {
	t.Helper()
	const value = "#!/bin/sh\n# the-replacement\n"
	w := newWorld(t, provider, "shoot--a")
	client := w.connect(t)
	instance := must(client.Read(t.Context(), w.ref))(t)
	w.Gate().Intercept(func(sim.Call) sim.Fault { return fault })

	var err error
	if writer, live := instance.(cloud.LiveWriter); live {
		_, err = writer.Write(t.Context(), map[cloud.SlotName][]byte{instance.VM().Slots[0].Name: []byte(value)})
	} else {
		err = client.(cloud.Switch).SetUserData(t.Context(), w.ref.ProviderID, []byte(value))
	}
	if cloud.KindOf(err) != want {
		t.Fatalf("got %s (%v), want %s", cloud.KindOf(err), err, want)
	}
	if writes := w.writes(); len(writes) != 1 {
		t.Errorf("the write was not sent exactly once: %v", writes)
	}
	calls := w.Gate().Calls()
	if permission := calls[len(calls)-1].Permissions[0]; want == cloud.Forbidden && !strings.Contains(err.Error(), permission) {
		t.Errorf("%q does not name %s", err, permission)
	}
	private := []string{"the-replacement", "the-provisioning-script", "127.0.0.1", url.QueryEscape(base64.StdEncoding.EncodeToString([]byte(value))[:16])}
	for _, secret := range w.Credentials() {
		private = append(private, string(secret))
	}
	for _, text := range private {
		if strings.Contains(err.Error(), text) {
			t.Errorf("%q holds %q", err, text)
		}
	}
	return err.Error()
}

func TestFailedRead(t *testing.T) {
	eachCloud(t, func(t *testing.T, provider string) {
		for _, tc := range faults {
			t.Run(tc.name, func(t *testing.T) {
				w := newWorld(t, provider, "shoot--a")
				w.Gate().Intercept(func(call sim.Call) sim.Fault {
					if call.Auth {
						return sim.Fault{}
					}
					return tc.fault
				})
				if instance, err := w.connect(t).Read(t.Context(), w.ref); cloud.KindOf(err) != tc.want || instance != nil {
					t.Errorf("got %s (%v), want %s", cloud.KindOf(err), err, tc.want)
				}
			})
		}
	})
}

func TestNodeIsTheSameInstance(t *testing.T) {
	eachCloud(t, func(t *testing.T, provider string) {
		w := newWorld(t, provider, "shoot--a")
		other := must(w.Create("worker-2", w.ref.Spec, []byte(payload)))(t)
		for id, want := range map[string]bool{w.vm.NodeProviderID: true, other.NodeProviderID: false, "": false} {
			if got := w.driver.SameInstance(w.ref, id); got != want {
				t.Errorf("SameInstance(%q) = %t", id, got)
			}
		}
	})
}
