package gcp

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/gcpsim"
)

func TestAScrubIsFourCallsAndKeepsOtherMetadata(t *testing.T) {
	f := newFixture(t, gcpsim.Options{})
	f.SetUserData(vmName, "ssh-keys", []byte("admin:ssh-ed25519 AAAA <ü>"))
	f.SetUserData(vmName, "user-data", []byte{})
	want := f.Metadata(vmName)
	want["startup-script"] = blanks[StartupScript]

	wantKind(t, f.blank(f.read()), "")
	if slot := f.read().VM().Slots[0]; !slices.Equal(slot.Value, slot.Blank) || !maps.Equal(f.Metadata(vmName), want) {
		t.Errorf("the metadata is %q", f.Metadata(vmName))
	}
	if want := []string{"token", "instances.get", "instances.setMetadata", "zoneOperations.wait", "instances.get"}; !slices.Equal(f.ops(), want) {
		t.Errorf("called %v", f.ops())
	}
}

func TestTheBlankKeepsTheProjectsScriptOff(t *testing.T) {
	f := newFixture(t, gcpsim.Options{})
	f.SetProjectScript(gcpsim.DefaultProject, []byte("echo project"))
	reboot := func() string {
		f.Reboot(vmName)
		vm, _ := f.Get(vmName)
		return string(vm.RanAtBoot)
	}
	wantKind(t, f.blank(f.read()), "")
	for line := range strings.Lines(reboot()) {
		if !strings.HasPrefix(line, "#") {
			t.Errorf("the guest ran %q", line)
		}
	}
	f.SetUserData(vmName, StartupScript, []byte{})
	if ran := reboot(); ran != "echo project" {
		t.Errorf("with an empty script the guest ran %q", ran)
	}
}

func TestWritesThatAreNotSent(t *testing.T) {
	f := newFixture(t, gcpsim.Options{})
	for name, values := range map[string]map[cloud.SlotName][]byte{
		"an absent slot":     {UserData: []byte("#cloud-config\n")},
		"another's metadata": {"block-project-ssh-keys": []byte("FALSE")},
		"an empty value":     {StartupScript: {}},
		"not text":           {StartupScript: {0xff}},
	} {
		if _, err := f.read().Write(t.Context(), values); cloud.KindOf(err) != cloud.Refused || f.count("instances.setMetadata") > 0 {
			t.Errorf("%s: got %v after %v", name, err, f.ops())
		}
	}
}

func TestFailedWrites(t *testing.T) {
	type settings = gcpsim.Settings
	set := func(edit func(*settings)) func(*fixture) { return func(f *fixture) { f.Set(vmName, edit) } }
	for name, tc := range map[string]struct {
		trouble  func(*fixture)
		want     cloud.Kind
		mentions string
	}{
		"a conflict at once":          {set(func(s *settings) { s.Races = 1 }), cloud.Conflict, ""},
		"a conflict in the operation": {set(func(s *settings) { s.Races, s.LateConflicts = 1, true }), cloud.Conflict, ""},
		"not ready":                   {set(func(s *settings) { s.NotReady = 1 }), cloud.Transient, ""},
		"an internal error":           {set(func(s *settings) { s.OperationError = "INTERNAL_ERROR" }), cloud.Transient, ""},
		"too many operations":         {set(func(s *settings) { s.OperationError = "RESOURCE_OPERATION_RATE_EXCEEDED" }), cloud.Throttled, ""},
		"an unknown error":            {set(func(s *settings) { s.OperationError = "SOMETHING_NEW" }), cloud.Refused, "SOMETHING_NEW"},
		"a code that is no code":      {set(func(s *settings) { s.OperationError = payload }), cloud.Refused, "UnknownError"},
		"a denial in the operation":   {func(f *fixture) { f.Deny(gcpsim.ActAs) }, cloud.Forbidden, gcpsim.ActAs},
		"a new VM of the same name":   {func(f *fixture) { f.Delete(vmName); f.create(vmName, f.ref.Spec, payload) }, cloud.NotFound, ""},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, gcpsim.Options{})
			found := f.read()
			tc.trouble(f)
			wantKind(t, f.blank(found), tc.want, tc.mentions)
			if got := f.Metadata(vmName)["startup-script"]; got != payload {
				t.Errorf("the script became %q", got)
			}
		})
	}
}

func TestWait(t *testing.T) {
	const wait = "zoneOperations.wait"
	t.Run("rides out failed and early replies", func(t *testing.T) {
		f := newFixture(t, gcpsim.Options{WaitLimit: time.Millisecond})
		f.Set(vmName, func(s *gcpsim.Settings) { s.HoldOperations = true })
		release := func() { f.Set(vmName, func(s *gcpsim.Settings) { s.HoldOperations = false }) }
		f.failNext(wait, sim.Fault{Fail: sim.ServerError}, sim.Fault{DropReply: true}, sim.Fault{Fail: sim.Throttle}, sim.Fault{After: release})
		wantKind(t, f.blank(f.read()), "")
		if f.count(wait) < 5 || f.Metadata(vmName)["startup-script"] == payload {
			t.Errorf("it returned after %v", f.ops())
		}
	})
	t.Run("never reports an unfinished write as done", func(t *testing.T) {
		f := newFixture(t, gcpsim.Options{})
		f.Set(vmName, func(s *gcpsim.Settings) { s.HoldOperations = true })
		op, err := f.read().Write(t.Context(), map[cloud.SlotName][]byte{StartupScript: []byte("#")})
		wantKind(t, err, "")
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		wantKind(t, op.Wait(ctx), cloud.Transient)
	})
	t.Run("names its own permission", func(t *testing.T) {
		f := newFixture(t, gcpsim.Options{})
		f.Deny("compute.zoneOperations.get")
		wantKind(t, f.blank(f.read()), cloud.Forbidden, "compute.zoneOperations.get")
	})
}

func TestProbe(t *testing.T) {
	f := newFixture(t, gcpsim.Options{})
	wantKind(t, f.read().Probe(t.Context()), "")
	f.Deny("compute.instances.setMetadata")
	wantKind(t, f.read().Probe(t.Context()), cloud.Forbidden, "compute.instances.setMetadata")
	if f.count("instances.setMetadata") > 0 {
		t.Errorf("called %v", f.ops())
	}
}

func TestTheSDKsDebugLogStaysOff(t *testing.T) {
	t.Setenv("GOOGLE_SDK_GO_LOGGING_LEVEL", "debug")
	log, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	wantKind(t, err, "")
	stderr := os.Stderr
	os.Stderr = log
	defer func() { os.Stderr = stderr }()

	f := newFixture(t, gcpsim.Options{})
	wantKind(t, f.blank(f.read()), "")
	wantKind(t, log.Close(), "")
	if logged, err := os.ReadFile(log.Name()); err != nil || len(logged) > 0 {
		t.Errorf("logged %q (%v)", logged, err)
	}
}

// BenchmarkScrub includes the simulator's share of the work.
func BenchmarkScrub(b *testing.B) {
	f := newFixture(b, gcpsim.Options{OperationDelay: time.Microsecond})
	script := []byte(strings.Repeat(payload, 200))
	b.ReportAllocs()
	for b.Loop() {
		f.SetUserData(vmName, StartupScript, script)
		wantKind(b, f.blank(f.read()), "")
		f.read()
	}
}
