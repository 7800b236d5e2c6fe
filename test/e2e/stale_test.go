package e2e

import (
	"fmt"
	"testing"
	"time"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

func expectThat(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func waitForPower(env *sandboxtest.Env, m *sandbox.Machine, power cloud.Power) {
	env.T.Helper()
	env.Eventually(func() error { return expectThat(m.VM().Power == power, "the VM of %s is not %s", m.Name, power) })
}

func countOps(gate *sim.Gate, op string) int {
	return len(sandboxtest.Calls(gate, func(call sim.Call) bool { return call.Op == op }))
}

// breakCache makes the lists and watches of a resource fail, and returns once the controller has met that.
func breakCache(env *sandboxtest.Env, proxy *sandbox.Proxy, resource string) (mend func()) {
	env.T.Helper()
	lists := countOps(proxy.Gate(), "list "+resource)
	mend = failOps(proxy.Gate(), sim.ServerError, "list "+resource, "watch "+resource)
	proxy.SetAway(true)
	proxy.SetAway(false)
	env.Eventually(func() error {
		return expectThat(countOps(proxy.Gate(), "list "+resource) > lists, "%s were not listed anew", resource)
	})
	return mend
}

// heldPool adds a pool of one machine that is opted in, and bootstraps once its behaviour is reset.
func heldPool(env *sandboxtest.Env, on sim.Cloud, name string, policy sandbox.Policy) *sandbox.Machine {
	env.T.Helper()
	held := sandbox.Behavior{Hold: []sandbox.Step{sandbox.ApplyConfig}}
	return env.Pool(sandbox.PoolSpec{Cloud: on, Name: name, Size: 1, ClassPolicy: policy, Behavior: held}).Machines()[0]
}

func TestNothingBeginsWhileACacheCannotBeRefreshed(t *testing.T) {
	t.Parallel()
	for _, resource := range []string{"machinedeployments", "machineclasses", "machines", "machinesets"} {
		t.Run(resource, func(t *testing.T) {
			env := newEnv(t)
			written, restarted := heldPool(env, env.GCP, "written", enforce), heldPool(env, env.AWS, "restarted", enforce)
			wiped := heldPool(env, env.Azure, "wiped", sandbox.Policy{"mode": "enforce", "guest-copies": "wipe"})
			machines := []*sandbox.Machine{written, restarted, wiped}
			env.Run()
			for _, m := range machines {
				env.WaitFor(m, record.Waiting, record.AgentAnnotationMissing)
			}

			mend := breakCache(env, env.ControlProxy, resource)
			for _, m := range machines {
				m.Behave(sandbox.Behavior{})
			}
			for _, m := range machines {
				env.WaitFor(m, record.Waiting, record.CacheStale)
			}
			expectUntouched(env, written, restarted)
			expectNoCalls(env, "wipe", sandboxtest.Writes(env.Azure.Gate()))
			expectNoCalls(env, "write to a Node", sandboxtest.Writes(env.TargetProxy.Gate()))

			mend()
			expectBlanked(env, written, restarted)
		})
	}
}

func TestDrainedNodeIsNotStoppedWhileACacheCannotBeRefreshed(t *testing.T) {
	env := newEnv(t)
	m := awsMachine(env)
	pod := env.Pod(m, "slow")
	m.Behave(sandbox.Behavior{StuckPods: true})
	env.Run()
	waitForCall(env, env.TargetProxy.Gate(), "create pods/eviction", pod.Name)

	mend := breakCache(env, env.ControlProxy, "machinedeployments")
	m.Behave(sandbox.Behavior{})
	waitUntilGone(env, pod)
	time.Sleep(3 * quietTime)
	expectUntouched(env, m)

	mend()
	expectBlanked(env, m)
}

func TestOptOutBehindAHalfOpenWatchCounts(t *testing.T) {
	t.Parallel()
	disabled := sandbox.Policy{"mode": "disabled"}
	for resource, optOut := range map[string]func(*sandboxtest.Env, *sandbox.Machine) error{
		"machinedeployments": func(env *sandboxtest.Env, m *sandbox.Machine) error {
			return m.Pool.SetPolicy(env.T.Context(), disabled)
		},
		"machineclasses": func(env *sandboxtest.Env, m *sandbox.Machine) error {
			class := &machinev1.MachineClass{ObjectMeta: env.Named(m.Pool.Class)}
			return sandbox.Update(env.T.Context(), env.Control.Client, class, func(c *machinev1.MachineClass) { disabled.Apply(&c.ObjectMeta) })
		},
		"machines": func(env *sandboxtest.Env, m *sandbox.Machine) error {
			return m.Update(env.T.Context(), func(object *machinev1.Machine) { disabled.Apply(&object.ObjectMeta) })
		},
	} {
		t.Run(resource, func(t *testing.T) {
			env := newEnv(t)
			machines := []*sandbox.Machine{heldPool(env, env.GCP, "written", enforce), heldPool(env, env.AWS, "restarted", enforce)}
			env.Run()
			for _, m := range machines {
				env.WaitFor(m, record.Waiting, record.AgentAnnotationMissing)
			}
			defer env.ControlProxy.StallWatches(resource)()
			for _, m := range machines {
				env.Must(optOut(env, m))
			}
			time.Sleep(2 * quietTime) // longer than an event vouches for its watch
			for _, m := range machines {
				m.Behave(sandbox.Behavior{})
			}

			for _, m := range machines {
				env.Eventually(func() error {
					return expectThat(env.Record(m).State == "", "%s still has the record %+v", m.Name, env.Record(m))
				})
			}
			expectUntouched(env, machines...)
			expectNoCalls(env, "write to a Node", sandboxtest.Writes(env.TargetProxy.Gate()))
		})
	}
}

func TestPauseBehindAHalfOpenWatchCounts(t *testing.T) {
	env := newEnv(t)
	m := heldPool(env, env.GCP, "web", enforce)
	env.Run()
	env.WaitFor(m, record.Waiting, record.AgentAnnotationMissing)
	defer env.ControlProxy.StallWatches("configmaps")()
	if result := env.Exec("pause"); result.Code != 0 {
		t.Fatalf("pause: %+v", result)
	}
	time.Sleep(2 * quietTime) // longer than a list vouches for its watch
	m.Behave(sandbox.Behavior{})
	env.WaitFor(m, record.Waiting, record.Paused)
	expectUntouched(env, m)
}

func TestWatchThatGets410IsFollowedByAList(t *testing.T) {
	t.Parallel()
	for name, failure := range map[string]sim.Failure{"as an event": sandbox.Expired, "as the reply": sandbox.Gone} {
		t.Run(name, func(t *testing.T) {
			env := newEnv(t)
			m := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Size: 1}).Machines()[0]
			mendControl := failOps(env.ControlProxy.Gate(), failure, "watch machines", "watch machinedeployments")
			mendTarget := failOps(env.TargetProxy.Gate(), failure, "watch nodes")
			env.Run()
			env.Eventually(func() error {
				return expectThat(countOps(env.ControlProxy.Gate(), "list machines") > 2 && countOps(env.TargetProxy.Gate(), "list nodes") > 1, "no second list")
			})
			env.Must(m.Pool.SetPolicy(t.Context(), enforce))
			mendControl()
			mendTarget()
			expectBlanked(env, m, gcpMachine(env, "later"))
		})
	}
}
