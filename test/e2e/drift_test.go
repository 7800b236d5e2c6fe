package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

func putScriptBack(env *sandboxtest.Env, m *sandbox.Machine) {
	slot := cloud.SlotName("userData")
	if m.Pool.Cloud == env.GCP {
		slot = "startup-script"
	}
	m.Pool.Cloud.SetUserData(m.Name, slot, m.UserData)
}

func hasScript(m *sandbox.Machine) bool {
	return bytes.Contains(shownUserData(m), []byte(sandbox.UserDataMarker))
}

func expectScrubbedAgain(env *sandboxtest.Env, machines ...*sandbox.Machine) {
	env.T.Helper()
	for _, m := range machines {
		env.Eventually(func() error {
			return expectThat(!hasScript(m), "%s has its script, and the record %+v", m.Name, env.Record(m))
		})
	}
	expectBlanked(env, machines...)
}

func expectDriftCounts(env *sandboxtest.Env, run *sandbox.Scrubber, eachLive, aws int) {
	env.T.Helper()
	line := func(provider string, count int) string {
		return fmt.Sprintf("userdata_scrubber_drift_total{provider=%q} %d\n", provider, count)
	}
	waitForPage(env, run.MetricsURL, line("GCP", eachLive), line("Azure", eachLive), line("AWS", aws))
}

func rebootAndWait(env *sandboxtest.Env, m *sandbox.Machine) {
	env.T.Helper()
	m.Pool.Cloud.Reboot(m.Name)
	waitForBoot(env, m)
}

func waitForBoot(env *sandboxtest.Env, m *sandbox.Machine) {
	env.T.Helper()
	env.Eventually(func() error {
		status := env.Node(m).Status
		return expectThat(status.NodeInfo.BootID == m.VM().BootID && isReady(status), "the node of %s has not booted", m.Name)
	})
}

// restore makes the Machine anew with its labels, annotations and spec, as a backup or a migration does.
func restore(env *sandboxtest.Env, m *sandbox.Machine) {
	env.T.Helper()
	ctx, backup := env.T.Context(), env.Object(m)
	time.Sleep(time.Until(env.Record(m).Time.Add(time.Second))) // creation times are in whole seconds
	env.Must(env.Control.Client.Delete(ctx, backup))
	restored := &machinev1.Machine{ObjectMeta: env.Named(m.Name), Spec: backup.Spec}
	restored.Labels, restored.Annotations = backup.Labels, backup.Annotations
	env.Must(env.Control.Client.Create(ctx, restored))
	env.Must(m.SetPhase(ctx, machinev1.MachineRunning))
}

// replaceVM makes a new VM with the same name, and so with the same provider ID.
func replaceVM(env *sandboxtest.Env, m *sandbox.Machine) {
	env.T.Helper()
	m.Pool.Cloud.Delete(m.Name)
	_, err := m.Pool.Cloud.Create(m.Name, m.Pool.ProviderSpec, m.UserData)
	env.Must(err)
}

// stripIdentity makes the record one that names neither the VM nor its boot, as earlier releases wrote it.
func stripIdentity(env *sandboxtest.Env, m *sandbox.Machine) {
	env.T.Helper()
	env.Must(m.Update(env.T.Context(), func(object *machinev1.Machine) {
		var fields map[string]any
		env.Must(json.Unmarshal([]byte(object.Annotations[record.Annotation]), &fields))
		delete(fields["scrub"].(map[string]any), "bootID")
		delete(fields["scrub"].(map[string]any), "vmID")
		delete(fields["scrub"].(map[string]any), "needsRestart")
		text, err := json.Marshal(fields)
		env.Must(err)
		object.Annotations[record.Annotation] = string(text)
	}))
}

func cloudCallsSince(since time.Time, clouds ...sim.Cloud) (calls []sim.Call) {
	for _, c := range clouds {
		calls = append(calls, sandboxtest.Calls(c.Gate(), func(call sim.Call) bool {
			return call.At.After(since) && !call.Auth && !strings.Contains(call.Target, "witness")
		})...)
	}
	return calls
}

func TestUserDataThatIsBackAfterABoot(t *testing.T) {
	env := newEnv(t)
	machines := poolOnEachCloud(env, 1, enforce)
	live, aws := machines[:2], machines[2]
	run := env.Run("--recheck-interval=0")
	expectBlanked(env, machines...)

	// The first time it happens while no controller runs.
	run.Kill()
	for _, m := range machines {
		putScriptBack(env, m)
		rebootAndWait(env, m)
	}
	run = env.Run("--recheck-interval=0")
	expectScrubbedAgain(env, live...)
	env.WaitFor(aws, record.Failed, record.Drift)
	for _, m := range machines {
		waitForEvent(env, m, "Drift")
	}
	expectDriftCounts(env, run, 1, 1)

	for _, m := range live {
		putScriptBack(env, m)
		rebootAndWait(env, m)
		env.WaitFor(m, record.Failed, record.Drift)
	}
	expectDriftCounts(env, run, 2, 1)

	// They are left alone by a new process too, and at no cost.
	run.Kill()
	since := time.Now()
	env.Run("--recheck-interval=0")
	expectBlanked(env, gcpMachine(env, "witness"))
	time.Sleep(quietTime)
	expectNoCalls(env, "call to a cloud", cloudCallsSince(since, env.Clouds()...))

	// The ways to go on: clean it by hand, opt out, or remove the record.
	env.GCP.SetUserData(live[0].Name, "startup-script", nil)
	rebootAndWait(env, live[0])
	env.WaitFor(live[0], record.Scrubbed, "")
	env.Must(live[1].Pool.SetPolicy(t.Context(), sandbox.Policy{"mode": "disabled"}))
	env.Eventually(func() error {
		return expectThat(env.Record(live[1]).State == "", "the record is %+v", env.Record(live[1]))
	})
	if !hasScript(live[1]) || !hasScript(aws) || aws.VM().Stops != 1 {
		t.Error("a machine that had drifted was not left alone")
	}
	env.Must(aws.Update(t.Context(), func(object *machinev1.Machine) { delete(object.Annotations, record.Annotation) }))
	expectScrubbedAgain(env, aws)
}

func TestCleanRebootCostsOneReadAndNoEvent(t *testing.T) {
	env := newEnv(t)
	m := gcpMachine(env, "web")
	env.Run("--recheck-interval=0")
	expectBlanked(env, m)
	waitForEvent(env, m, "Blanked")
	before, since, events := env.Record(m), time.Now(), countOps(env.ControlProxy.Gate(), "create events")

	rebootAndWait(env, m)
	env.Eventually(func() error {
		return expectThat(strings.Contains(env.Object(m).Annotations[record.Annotation], m.VM().BootID), "the record lacks the new boot")
	})
	time.Sleep(quietTime)
	if after := env.Record(m); after.Outcome != before.Outcome || !after.Time.Equal(before.Time) || countOps(env.ControlProxy.Gate(), "create events") != events {
		t.Errorf("the record went from %+v to %+v, or there was an Event", before, after)
	}
	if calls := cloudCallsSince(since, env.GCP); len(calls) != 1 {
		t.Errorf("got the calls %+v", calls)
	}
}

func TestPeriodicRecheck(t *testing.T) {
	const size = 20
	env := newEnvWith(t, sandbox.Options{NoHeartbeats: true})
	others := poolOnEachCloud(env, 1, enforce)
	azure, aws := others[1], others[2]
	crowd := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Name: "crowd", Size: size, Policy: enforce}).Machines()
	run := env.Run("--recheck-interval=0")
	expectBlanked(env, append(others, crowd...)...)
	run.Kill()

	since := time.Now()
	env.Run("--recheck-interval=1s")
	env.Eventually(func() error {
		lists := slices.DeleteFunc(cloudCallsSince(since, env.GCP), func(call sim.Call) bool { return call.Op != "instances.list" })
		return expectThat(len(lists) >= 3 && len(cloudCallsSince(since, env.Azure)) >= 3, "too few rechecks, with %d lists", len(lists))
	})
	expectNoCalls(env, "write for a clean VM", sandboxtest.Calls(env.ControlProxy.Gate(), func(call sim.Call) bool { return call.Write && call.Op != "update configmaps" && call.At.After(since) }))

	// A read that fails is no news of the VM.
	mend := failOps(env.GCP.Gate(), sim.ServerError, "instances.list", "instances.get")
	env.Consistently(3*quietTime, func() error { return expectThat(env.Record(crowd[0]).State == record.Scrubbed, "the record changed") })
	mend()

	putScriptBack(env, crowd[7])
	putScriptBack(env, azure)
	expectScrubbedAgain(env, crowd[7], azure)
	expectNoCalls(env, "call about "+aws.Name, cloudCallsSince(since, env.AWS))
}

func TestNewVMUnderTheSameProviderIDIsScrubbedAgain(t *testing.T) {
	env := newEnv(t)
	gcp, azure := gcpMachine(env, "web"), env.Pool(sandbox.PoolSpec{Cloud: env.Azure, Size: 1, Policy: enforce}).Machines()[0]
	putScriptBack(env, azure)
	run := env.Run("--recheck-interval=0")
	expectBlanked(env, gcp, azure)

	// Drift would end in Failed at the second time. The last round starts from an earlier release's records.
	for round := range 3 {
		run.Kill()
		for _, m := range []*sandbox.Machine{gcp, azure} {
			if round == 2 {
				stripIdentity(env, m)
			}
			restore(env, m)
			replaceVM(env, m)
			putScriptBack(env, m)
			waitForBoot(env, m)
		}
		run = env.Run("--recheck-interval=0")
		expectScrubbedAgain(env, gcp, azure)
		expectDriftCounts(env, run, 0, 0)
	}
}

func TestMigrationAndUpgradeCostNothing(t *testing.T) {
	env := newEnv(t)
	machines := poolOnEachCloud(env, 1, enforce)
	migrated := gcpMachine(env, "migrated")
	run := env.Run("--recheck-interval=0")
	expectBlanked(env, append(machines, migrated)...)
	run.Kill()
	for _, m := range machines {
		stripIdentity(env, m)
	}
	restore(env, migrated)
	restore(env, machines[0])

	since := time.Now()
	run = env.Run("--recheck-interval=87600h")
	expectBlanked(env, gcpMachine(env, "witness"))
	time.Sleep(quietTime)
	expectBlanked(env, append(machines, migrated)...)
	expectNoCalls(env, "call to a cloud", cloudCallsSince(since, env.Clouds()...))
	expectNoCalls(env, "patch", sandboxtest.Calls(env.ControlProxy.Gate(), func(call sim.Call) bool {
		return call.Op == "patch machines" && call.At.After(since) && !strings.Contains(call.Target, "witness")
	}))

	// A record with no boot ID is still checked at a boot, and else at its turn, on AWS too.
	putScriptBack(env, machines[1])
	rebootAndWait(env, machines[1])
	expectScrubbedAgain(env, machines[1])
	run.Kill()
	putScriptBack(env, machines[2])
	env.Run("--recheck-interval=1s")
	env.WaitFor(machines[2], record.Failed, record.Drift)
}
