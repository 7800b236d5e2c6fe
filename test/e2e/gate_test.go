package e2e

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

func addTaint(taint corev1.Taint) func(*corev1.Node) {
	return func(node *corev1.Node) { node.Spec.Taints = append(node.Spec.Taints, taint) }
}

func removeTaint(taint corev1.Taint) func(*corev1.Node) {
	return func(node *corev1.Node) {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == taint.Key })
	}
}

func TestEachGateConditionHoldsAMachineBackAlone(t *testing.T) {
	env := newEnv(t)
	ctx := t.Context()
	type change func(*sandbox.Machine) error
	taint := func(key string) (add, remove change) {
		taint := corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule}
		return func(m *sandbox.Machine) error { return m.UpdateNode(ctx, addTaint(taint)) },
			func(m *sandbox.Machine) error { return m.UpdateNode(ctx, removeTaint(taint)) }
	}
	phase := func(phase machinev1.MachinePhase) change {
		return func(m *sandbox.Machine) error { return m.SetPhase(ctx, phase) }
	}
	link := func(node func(*sandbox.Machine) string) change {
		return func(m *sandbox.Machine) error {
			return m.Update(ctx, func(object *machinev1.Machine) { object.Labels["node"] = node(m) })
		}
	}
	stranger := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Name: "stranger", Size: 1}).Machines()[0]
	addBuiltIn, removeBuiltIn := taint("readiness.k8s.io/network")
	addOwn, removeOwn := taint("example.com/boot-disk")
	cases := []struct {
		name         string
		held         sandbox.Step
		spoil, amend change
		want         record.Reason
	}{
		{name: "pending", spoil: phase(machinev1.MachinePending), amend: phase(machinev1.MachineRunning), want: record.MachineNotRunning},
		{name: "no-node", held: sandbox.Register, want: record.NodeMissing},
		{
			name: "other-node", want: record.NodeMismatch,
			spoil: link(func(*sandbox.Machine) string { return stranger.NodeName }), amend: link(func(m *sandbox.Machine) string { return m.NodeName }),
		},
		{name: "not-ready", held: sandbox.BecomeReady, want: record.NodeNotReady},
		{name: "components", held: sandbox.StartComponents, want: record.StartupTaint},
		{name: "prefix-taint", spoil: addBuiltIn, amend: removeBuiltIn, want: record.StartupTaint},
		{name: "flag-taint", spoil: addOwn, amend: removeOwn, want: record.StartupTaint},
		{name: "no-agent", held: sandbox.ApplyConfig, want: record.AgentAnnotationMissing},
	}
	machines := make([]*sandbox.Machine, len(cases))
	for i, c := range cases {
		spec := sandbox.PoolSpec{Cloud: env.GCP, Name: c.name, Size: 1, Policy: enforce, Behavior: sandbox.Behavior{Hold: []sandbox.Step{c.held}}}
		if machines[i] = env.Pool(spec).Machines()[0]; c.spoil != nil {
			env.Must(c.spoil(machines[i]))
		}
	}
	env.Run("--startup-taint=example.com/boot-*")

	for i, c := range cases {
		env.WaitFor(machines[i], record.Waiting, c.want)
	}
	time.Sleep(quietTime)
	expectNoCalls(env, "cloud call before a machine has bootstrapped", env.GCP.Gate().Calls())

	for i, c := range cases {
		if machines[i].Behave(sandbox.Behavior{}); c.amend != nil {
			env.Must(c.amend(machines[i]))
		}
		expectBlanked(env, machines[i])
		expectUntouched(env, machines[i+1:]...)
	}
}

func TestMachineThatIsBeingDeletedIsLeftAlone(t *testing.T) {
	env := newEnv(t)
	m := gcpMachine(env, "leaving")
	env.Must(m.Update(t.Context(), func(object *machinev1.Machine) { object.Finalizers = []string{"example.com/hold"} }))
	env.Must(env.Control.Client.Delete(t.Context(), env.Object(m)))
	env.Run()

	expectBlanked(env, gcpMachine(env, "staying"))
	expectUntouched(env, m)
}

func TestStartupTaintThatComesBackRestartsTheSettleTime(t *testing.T) {
	const settle = 3 * time.Second
	env := newEnv(t)
	m := gcpMachine(env, "web")
	// The taint comes back just as the controller records that the node is settling.
	taintAgain := sync.OnceFunc(func() {
		if err := m.UpdateNode(t.Context(), addTaint(sandbox.CriticalComponentsTaint)); err != nil {
			t.Error(err)
		}
	})
	env.ControlProxy.Gate().Intercept(func(call sim.Call) sim.Fault {
		if call.Op == "patch machines" {
			taintAgain()
		}
		return sim.Fault{}
	})
	env.Run(fmt.Sprint("--settle=", settle))

	env.WaitFor(m, record.Waiting, record.StartupTaint)
	time.Sleep(quietTime)
	lifted := time.Now()
	env.Must(m.UpdateNode(t.Context(), removeTaint(sandbox.CriticalComponentsTaint)))

	expectBlanked(env, m)
	if after := sandboxtest.Writes(env.GCP.Gate())[0].At.Sub(lifted); after < settle {
		t.Errorf("the write came %s after the taint went for the second time, want the whole %s", after, settle)
	}
}

func TestPermanentPoolTaintDoesNotBlock(t *testing.T) {
	env := newEnv(t)
	taints := []corev1.Taint{{Key: "dedicated", Value: "gpu", Effect: corev1.TaintEffectNoSchedule}}
	live := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Size: 1, Policy: enforce, Taints: taints}).Machines()[0]
	restarted := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 1, Policy: enforce, Taints: taints}).Machines()[0]
	env.Run()

	expectBlanked(env, live, restarted)
	if got := env.Node(restarted).Spec.Taints; !slices.Equal(got, taints) {
		t.Errorf("after the restart the taints are %v, want %v", got, taints)
	}
}

func TestNodeIsCheckedUncachedBeforeTheWrite(t *testing.T) {
	env := newEnv(t)
	m := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Size: 1}).Machines()[0]
	env.Run()
	expectBlanked(env, gcpMachine(env, "witness"))

	resume := env.TargetProxy.StallWatches("nodes")
	env.Must(m.UpdateNode(t.Context(), addTaint(sandbox.CriticalComponentsTaint)))
	env.Must(m.Pool.SetPolicy(t.Context(), enforce))
	waitForCall(env, env.TargetProxy.Gate(), "get nodes", m.NodeName)
	time.Sleep(quietTime)
	expectUntouched(env, m)

	resume()
	env.WaitFor(m, record.Waiting, record.StartupTaint)
	env.Must(m.UpdateNode(t.Context(), removeTaint(sandbox.CriticalComponentsTaint)))
	expectBlanked(env, m)
}
