package conformance_test

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/conformance"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/gcpsim"
)

func (w *world) wantAsFound(t *testing.T) {
	t.Helper()
	if vm, _ := w.Get(vmName); vm.Power != cloud.Running || !reflect.DeepEqual(vm.UserData, w.vm.UserData) {
		t.Errorf("the VM was left %s, with %.80q", vm.Power, vm.UserData)
	}
}

func TestSimulatorsConform(t *testing.T) {
	eachCloud(t, func(t *testing.T, provider string) {
		w := newWorld(t, provider, conformance.Cluster)
		out, err := w.live(t.Context(), t)
		if passed, want := strings.Count(out, "ok  "), map[string]int{"AWS": 15, "GCP": 13, "Azure": 13}[provider]; err != nil || passed != want {
			t.Errorf("%d checks passed, want %d: %v\n%s", passed, want, err, out)
		}
		w.wantAsFound(t)
	})
}

func TestLiveRefuses(t *testing.T) {
	eachCloud(t, func(t *testing.T, provider string) {
		for _, tc := range []struct{ name, cluster, flag, want string }{
			{"without a name", conformance.Cluster, "--vm= ", "name the throwaway VM"},
			{"a VM of another name", conformance.Cluster, "--vm=other", "nothing was changed"},
			{"a real cluster's node", "shoot--prod", "--azure-resource-group=shoot--prod", conformance.Cluster},
			{"an unknown cloud", conformance.Cluster, "--provider-id=other:///x", "PROVIDER_ID"},
			{"without credentials", conformance.Cluster, "--credentials=", "CREDENTIALS"},
		} {
			t.Run(tc.name, func(t *testing.T) {
				w := newWorld(t, provider, tc.cluster)
				if _, err := w.live(t.Context(), t, tc.flag); err == nil || !strings.Contains(err.Error(), tc.want) {
					t.Errorf("got %v, want an error with %q", err, tc.want)
				}
				if writes := w.writes(); writes != nil {
					t.Errorf("it called %v", writes)
				}
			})
		}
	})
}

func TestInterruptedRunRestoresTheVM(t *testing.T) {
	eachCloud(t, func(t *testing.T, provider string) {
		w := newWorld(t, provider, conformance.Cluster)
		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		w.Gate().Intercept(func(call sim.Call) sim.Fault {
			if call.Write && (provider != "AWS" || call.Op == "StopInstances") {
				return sim.Fault{After: interrupt}
			}
			return sim.Fault{}
		})
		if _, err := w.live(ctx, t); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want the interruption", err)
		}
		w.wantAsFound(t)
	})
}

func TestTroubleOnAWSLeavesTheVMRunning(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name    string
		trouble func(*awssim.Settings)
		wantErr string
	}{
		{"stale reads", func(s *awssim.Settings) { s.ReadLag = 100 * time.Millisecond }, ""},
		{"starts that fail at first", func(s *awssim.Settings) { s.NoCapacity, s.FallBack = 2, 2 }, ""},
		{"refused writes", func(s *awssim.Settings) { s.RefuseModify = -1 }, "the empty value clears the userdata"},
		{"no right to start", func(s *awssim.Settings) { s.Denied = []string{"ec2:StartInstances"} }, "nothing was changed"},
		{"local disks", func(s *awssim.Settings) { s.Type = awssim.LocalDiskType }, "nothing was changed"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			w := newWorld(t, "AWS", conformance.Cluster)
			w.Cloud.(*awssim.Cloud).Set(vmName, tc.trouble)
			if _, err := w.live(t.Context(), t); (err != nil) != (tc.wantErr != "") || err != nil && !strings.Contains(err.Error(), tc.wantErr) {
				t.Errorf("got %v, want %q", err, tc.wantErr)
			}
			w.wantAsFound(t)
		})
	}
}

func TestSuiteCatchesACloudThatDropsAWrite(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "GCP", conformance.Cluster)
	w.Cloud.(*gcpsim.Cloud).Set(vmName, func(s *gcpsim.Settings) { s.IgnoreWrites = 1 })
	if out, err := w.live(t.Context(), t, "--timeout=3s"); err == nil || !strings.Contains(out, "FAIL a value is read back") {
		t.Errorf("got %v:\n%s", err, out)
	}
}
