package e2e

import (
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

// awsMachine adds a machine that is opted in, and a spare node for its pods.
func awsMachine(env *sandboxtest.Env) *sandbox.Machine {
	env.T.Helper()
	env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Name: "spare", Size: 1})
	return env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 1, Policy: enforce}).Machines()[0]
}

func TestAWSMachinesAreDrainedAndRestartedOneAtATime(t *testing.T) {
	env := newEnv(t)
	machines := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 3, Policy: enforce}).Machines()
	before := map[string]*corev1.Node{}
	for _, m := range machines {
		env.Pod(m, m.Name)
		before[m.Name] = env.Node(m)
	}
	env.AWS.Gate().Intercept(func(call sim.Call) sim.Fault {
		if call.Op != "StopInstances" || call.DryRun {
			return sim.Fault{}
		}
		for _, m := range machines {
			node, err := m.Node(t.Context())
			if stopping := m.Name == call.Target; err != nil || node.Spec.Unschedulable != stopping || !stopping && !isReady(node.Status) {
				t.Errorf("at the stop of %s, node %s has cordoned=%t and ready=%t (%v)", call.Target, m.Name, node.Spec.Unschedulable, isReady(node.Status), err)
			}
		}
		if env.Target.Client.Get(t.Context(), client.ObjectKey{Namespace: env.Namespace, Name: call.Target}, &corev1.Pod{}) == nil {
			t.Errorf("%s was stopped with its pod on it", call.Target)
		}
		return sim.Fault{}
	})
	env.Run()

	expectBlanked(env, machines...)
	for _, m := range machines {
		var steps []string
		for _, call := range callsAbout(env.AWS.Gate(), m.Name) {
			if call.Write {
				steps = append(steps, call.Op)
			}
		}
		if want := []string{"StopInstances", "ModifyInstanceAttribute", "StartInstances"}; !slices.Equal(slices.Compact(steps), want) {
			t.Errorf("%s got %v, want %v", m.Name, steps, want)
		}
		node, old := env.Node(m), before[m.Name]
		if node.Spec.Unschedulable || len(node.Spec.Taints) > 0 || !maps.Equal(node.Annotations, old.Annotations) || !maps.Equal(node.Labels, old.Labels) {
			t.Errorf("node %s is not as it was: %+v, annotations %v", m.Name, node.Spec, node.Annotations)
		}
		if node.Status.NodeInfo.BootID == old.Status.NodeInfo.BootID || m.VM().Power != cloud.Running {
			t.Errorf("%s is recorded as scrubbed before its node was back", m.Name)
		}
	}
	expectNoCalls(env, "deletion", sandboxtest.Calls(env.TargetProxy.Gate(), func(call sim.Call) bool { return call.Op == "delete pods" || call.Op == "delete nodes" }))
}

func TestTaintChangeBetweenOurReadAndOurWriteSurvives(t *testing.T) {
	env := newEnv(t)
	m := awsMachine(env)
	rival := func(n int32) corev1.Taint {
		return corev1.Taint{Key: fmt.Sprint("example.com/rival-", n), Effect: corev1.TaintEffectPreferNoSchedule}
	}
	env.Must(m.UpdateNode(t.Context(), addTaint(rival(0))))
	// Each first attempt at a patch is overtaken by a controller that swaps its taint for another.
	var patches, swaps atomic.Int32
	env.TargetProxy.Gate().Intercept(func(call sim.Call) sim.Fault {
		if call.Op == "patch nodes" && patches.Add(1)%2 == 1 {
			n := swaps.Add(1)
			if err := m.UpdateNode(t.Context(), func(node *corev1.Node) { removeTaint(rival(n - 1))(node); addTaint(rival(n))(node) }); err != nil {
				t.Error(err)
			}
		}
		return sim.Fault{}
	})
	env.Run()

	expectBlanked(env, m)
	if swaps.Load() < 2 {
		t.Fatalf("only %d patches were overtaken, want the cordon and the undo", swaps.Load())
	}
	if got, want := env.Node(m).Spec, []corev1.Taint{rival(swaps.Load())}; !slices.Equal(got.Taints, want) || got.Unschedulable {
		t.Errorf("the node ends with %+v, want only the taints %v", got, want)
	}
}

func TestSpotAndLocalDiskInstancesAreNeverStopped(t *testing.T) {
	env := newEnv(t)
	machines := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 2, Policy: enforce}).Machines()
	spot, local := machines[0], machines[1]
	env.AWS.Set(spot.Name, func(s *awssim.Settings) { s.Lifecycle = "spot" })
	env.AWS.Set(local.Name, func(s *awssim.Settings) { s.Type = awssim.LocalDiskType })
	env.Run()

	env.WaitFor(spot, record.Skipped, record.SpotInstance)
	env.WaitFor(local, record.Skipped, record.LocalDisks)
	expectUntouched(env, machines...)
	expectNoCalls(env, "write in the target cluster", targetChanges(env))
}
