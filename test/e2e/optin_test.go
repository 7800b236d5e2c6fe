package e2e

import (
	"fmt"
	"strings"
	"testing"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
)

type machineClass = machinev1.MachineClass

func updateClass(env *sandboxtest.Env, pool *sandbox.Pool, change func(*machineClass)) {
	env.T.Helper()
	env.Must(sandbox.Update(env.T.Context(), env.Control.Client, &machineClass{ObjectMeta: env.Named(pool.Class)}, change))
}

func setMachinePolicy(env *sandboxtest.Env, m *sandbox.Machine, policy sandbox.Policy) {
	env.T.Helper()
	env.Must(m.Update(env.T.Context(), func(object *machinev1.Machine) { policy.Apply(&object.ObjectMeta) }))
}

func TestPoolThatDidNotOptInGetsNoWriteAndNoCloudCall(t *testing.T) {
	env := newEnv(t)
	machines := poolOnEachCloud(env, 1, nil)
	for _, m := range machines {
		// A shoot's users can edit its Nodes, so these do not count.
		env.Must(m.UpdateNode(t.Context(), func(node *corev1.Node) { enforce.Apply(&node.ObjectMeta) }))
	}
	env.Run()
	expectBlanked(env, gcpMachine(env, "witness"))

	for _, m := range machines {
		expectNoCalls(env, "cloud call", callsAbout(m.Pool.Cloud.Gate(), m.Name))
		expectNoCalls(env, "request about the Machine", callsAbout(env.ControlProxy.Gate(), m.Name))
	}
	expectNoCalls(env, "call to AWS", env.AWS.Gate().Calls())
	expectNoCalls(env, "call to Azure", env.Azure.Gate().Calls())
	expectNoCalls(env, "write in the target cluster", targetChanges(env))
	if events := len(sandboxtest.Writes(env.TargetProxy.Gate())); events > 1 {
		t.Errorf("%d Events in the target cluster, and only the witness should have one", events)
	}
}

func TestLaterPlaceWinsAndEachTakesEffectAtOnce(t *testing.T) {
	env := newEnv(t)
	m := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Size: 1}).Machines()[0]
	expect := func(want string) {
		t.Helper()
		env.Eventually(func() error {
			if got := string(shownUserData(m)); got != want {
				return fmt.Errorf("the VM holds %.40q, want %q", got, want)
			}
			return nil
		})
	}
	env.Run("--default=mode= Enforce ", "--default=replacement=# flag")
	expect("# flag")
	updateClass(env, m.Pool, func(class *machineClass) { sandbox.Policy{"replacement": "# class"}.Apply(&class.ObjectMeta) })
	expect("# class")
	env.Must(m.Pool.SetPolicy(t.Context(), sandbox.Policy{"replacement": "# pool"}))
	expect("# pool")
	setMachinePolicy(env, m, sandbox.Policy{"replacement": "# machine"})
	expect("# machine")
}

func TestDryRunChangesNoVMNodeOrPod(t *testing.T) {
	for _, c := range []struct {
		name, mode string
		flags      []string
	}{
		{name: "by annotation", mode: "dry-run"},
		{name: "by flag", mode: "enforce", flags: []string{"--dry-run"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			env := newEnv(t)
			machines := poolOnEachCloud(env, 1, sandbox.Policy{"mode": c.mode})
			for _, m := range machines {
				env.Pod(m, m.Name)
			}
			env.Run(c.flags...)

			for _, m := range machines {
				want := record.Live
				if m.Pool.Cloud == env.AWS {
					want = record.WithRestart
				}
				env.WaitFor(m, record.WouldScrub, want)
			}
			expectUntouched(env, machines...)
			expectNoCalls(env, "write in the target cluster", targetChanges(env))
		})
	}
}

func TestDryRunFindsAMissingPermission(t *testing.T) {
	env := newEnv(t)
	m := awsMachine(env)
	env.AWS.Deny("ec2:StartInstances")
	env.Run("--dry-run")

	if r := env.WaitFor(m, record.Failed, record.Forbidden); !strings.Contains(r.Message, "StartInstances") {
		t.Errorf("the message does not name the permission: %s", r.Message)
	}
	expectUntouched(env, m)
}

func TestOptOutKeepsOnlyTheRecordOfAScrub(t *testing.T) {
	env := newEnv(t)
	machines := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Size: 2, Policy: sandbox.Policy{"mode": "dry-run"}}).Machines()
	canary, rehearsed := machines[0], machines[1]
	setMachinePolicy(env, canary, enforce)
	env.Run()
	expectBlanked(env, canary)
	env.WaitFor(rehearsed, record.WouldScrub, record.Live)

	setMachinePolicy(env, canary, sandbox.Policy{"mode": "disabled"})
	env.Must(rehearsed.Pool.SetPolicy(t.Context(), sandbox.Policy{"mode": ""}))

	env.WaitFor(rehearsed, "", "")
	if label, kept := env.Object(rehearsed).Labels[record.StateLabel]; kept {
		t.Errorf("the state label %q stayed after the opt-out", label)
	}
	env.Consistently(quietTime, func() error {
		if state := env.Record(canary).State; state != record.Scrubbed {
			return fmt.Errorf("the scrubbed machine became %q after its opt-out", state)
		}
		return nil
	})
}

func TestInvalidPolicyTouchesNothingUntilItIsCorrected(t *testing.T) {
	env := newEnv(t)
	cases := []struct{ pool, key, value, named string }{
		{"value", "restart", "nevr", "nevr"},
		{"key", "restrat", "never", "restrat"},
		{"window", "restart-window", "25:00-04:00", "25:00"},
		{"size", "replacement", strings.Repeat("#", 16<<10+1), "replacement"},
	}
	var machines []*sandbox.Machine
	for _, c := range cases {
		policy := sandbox.Policy{"mode": "enforce", c.key: c.value}
		machines = append(machines, env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Name: c.pool, Size: 1, Policy: policy}).Machines()...)
	}
	env.Run()

	for i, c := range cases {
		if r := env.WaitFor(machines[i], record.Failed, record.InvalidPolicy); !strings.Contains(r.Message, c.named) {
			t.Errorf("the message does not name %q: %s", c.named, r.Message)
		}
	}
	expectNoCalls(env, "cloud call", env.AWS.Gate().Calls())
	expectNoCalls(env, "write in the target cluster", targetChanges(env))

	env.Must(machines[0].Pool.SetPolicy(t.Context(), sandbox.Policy{"restart": " Never\r\n"}))
	env.WaitFor(machines[0], record.Skipped, record.RestartForbidden)
}

func TestRecordOfALaterVersionIsLeftAlone(t *testing.T) {
	const future = `{"version":3,"state":"Teleporting"}`
	env := newEnv(t)
	m := gcpMachine(env, "future")
	setMachinePolicy(env, m, sandbox.Policy{"record": future})
	run := env.Run()
	expectBlanked(env, gcpMachine(env, "witness"))

	waitForLog(env, run, "later release")
	expectUntouched(env, m)
	if got := env.Object(m).Annotations[record.Annotation]; got != future {
		t.Errorf("the record became %s", got)
	}
}
