package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/gcpsim"
)

func TestEachGCPMachineCostsFourRequestsAndFourCalls(t *testing.T) {
	const size = 20
	env := newEnv(t)
	machines := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Size: size, Policy: enforce}).Machines()
	env.Run()
	expectBlanked(env, machines...)
	time.Sleep(quietTime)

	// Filling the caches costs the same for any number of machines.
	const fixed = 24
	byOp := map[string]int{}
	var filling, working int
	for _, call := range slices.Concat(env.ControlProxy.Gate().Calls(), env.TargetProxy.Gate().Calls()) {
		byOp[call.Op]++
		if verb, _, _ := strings.Cut(call.Op, " "); verb == "list" || verb == "watch" || verb == "discover" || call.Op == "get configmaps" || call.Op == "get secrets" {
			filling++
		} else {
			working++
		}
	}
	if working > 4*size || filling > fixed {
		t.Errorf("%d machines cost %d requests, and the caches %d; want at most %d and %d: %v", size, working, filling, 4*size, fixed, byOp)
	}
	if byOp["list pods"]+byOp["watch pods"] > 0 {
		t.Error("a live scrub read the pods")
	}
	calls := sandboxtest.Calls(env.GCP.Gate(), func(call sim.Call) bool { return !call.Auth })
	if writes := len(sandboxtest.Writes(env.GCP.Gate())); len(calls) > 4*size || writes != size {
		t.Errorf("%d machines cost %d cloud calls with %d writes", size, len(calls), writes)
	}
	if exchanges := len(env.GCP.Gate().Calls()) - len(calls); exchanges != 1 {
		t.Errorf("one account cost %d token exchanges", exchanges)
	}
}

func TestFinishedMachinesCostNothingThroughHeartbeatsAndARestart(t *testing.T) {
	env := newEnv(t)
	machines := poolOnEachCloud(env, 1, enforce)
	skipped := env.Pool(sandbox.PoolSpec{Cloud: env.Azure, Name: "stock", Size: 1, Policy: enforce}).Machines()[0]
	run := env.Run()
	expectBlanked(env, machines...)
	env.WaitFor(skipped, record.Skipped, record.CustomDataImmutable)
	machines = append(machines, skipped)
	since := time.Now()
	beat := func(witness string) {
		t.Helper()
		for _, m := range slices.Repeat(machines, 3) {
			env.Must(m.Heartbeat(t.Context()))
		}
		expectBlanked(env, gcpMachine(env, witness))
		time.Sleep(quietTime)
	}

	beat("witness-1")
	run.Kill()
	env.Run()
	beat("witness-2")

	late := func(call sim.Call) bool { return call.At.After(since) && !strings.Contains(call.Target, "witness") }
	expectNoCalls(env, "call to AWS", sandboxtest.Calls(env.AWS.Gate(), late))
	expectNoCalls(env, "call to Azure", sandboxtest.Calls(env.Azure.Gate(), late))
	expectNoCalls(env, "call to GCP", sandboxtest.Calls(env.GCP.Gate(), func(call sim.Call) bool { return late(call) && !call.Auth }))
	for _, proxy := range []*sandbox.Proxy{env.ControlProxy, env.TargetProxy} {
		expectNoCalls(env, "write", sandboxtest.Calls(proxy.Gate(), func(call sim.Call) bool {
			// Events trail their outcome, and the ledger's entry the record.
			return late(call) && call.Write && call.Op != "create events" && call.Op != "update configmaps"
		}))
	}
}

// In each case the obstacle outlasts the test, so the last machine's scrub cannot have waited for it.
func TestObstacleDelaysNoOtherMachine(t *testing.T) {
	// More than any pool of workers that they could tie up.
	const crowd = 5 * cloud.Parallelism
	onGCP := func(env *sandboxtest.Env) sim.Cloud { return env.GCP }
	onAzure := func(env *sandboxtest.Env) sim.Cloud { return env.Azure }
	for _, c := range []struct {
		name     string
		obstruct func(*sandboxtest.Env, []*sandbox.Machine)
		// reached is the call that shows that the first machines have met the obstacle.
		reached string
		other   func(*sandboxtest.Env) sim.Cloud
	}{
		{"an account that does not answer", func(env *sandboxtest.Env, _ []*sandbox.Machine) {
			env.GCP.Gate().Intercept(func(call sim.Call) sim.Fault {
				if !call.Auth {
					<-env.T.Context().Done()
				}
				return sim.Fault{}
			})
		}, "instances.get", onAzure},
		{"a throttled account", func(env *sandboxtest.Env, _ []*sandbox.Machine) {
			env.GCP.ExhaustQuota(gcpsim.DefaultProject, time.Hour)
		}, "instances.get", onAzure},
		{"long operations in the same account", func(env *sandboxtest.Env, machines []*sandbox.Machine) {
			for _, m := range machines {
				env.GCP.Set(m.Name, func(s *gcpsim.Settings) { s.HoldOperations = true })
			}
		}, "zoneOperations.wait", onGCP},
	} {
		t.Run(c.name, func(t *testing.T) {
			env := newEnvWith(t, sandbox.Options{NoHeartbeats: true})
			size := crowd
			if c.other(env) == env.GCP {
				size = 2 * cloud.Parallelism // an account's long polls are bounded too
			}
			c.obstruct(env, env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Name: "crowd", Size: size, Policy: enforce}).Machines())
			other := env.Pool(sandbox.PoolSpec{Cloud: c.other(env), Name: "other", Size: 1})
			other.Expose()
			run := env.Run()
			waitForCall(env, env.GCP.Gate(), c.reached, anyTarget)

			env.Must(other.SetPolicy(t.Context(), enforce))
			expectBlanked(env, other.Machines()...)
			if strings.Contains(waitForPage(env, run.MetricsURL), `result="Transient"`) {
				t.Error("the machine was scrubbed only after other machines' calls had timed out")
			}
		})
	}
}

func TestBlockedDrainDelaysNoLiveScrub(t *testing.T) {
	env := newEnv(t)
	stuck := awsMachine(env)
	pod := env.Pod(stuck, "slow")
	stuck.Behave(sandbox.Behavior{StuckPods: true})
	env.Run()
	waitForCall(env, env.TargetProxy.Gate(), "create pods/eviction", pod.Name)

	expectBlanked(env, gcpMachine(env, "web"))
	env.WaitFor(stuck, record.Restarting, record.Drain)
	expectUntouched(env, stuck)
}
