package e2e

import (
	"bytes"
	"fmt"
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

func TestEachGCPMachineCostsFourRequests(t *testing.T) {
	const size = 20
	env := newEnv(t)
	machines := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Size: size, Policy: enforce}).Machines()
	began := time.Now()
	env.Run()
	expectBlanked(env, machines...)
	// Filling the caches costs the same for any number of machines. So does confirming four of them, once a second at most.
	fixed := 28 + 4*int(time.Since(began).Seconds())
	time.Sleep(quietTime)

	byOp := map[string]int{}
	var filling, working int
	for _, call := range slices.Concat(env.ControlProxy.Gate().Calls(), env.TargetProxy.Gate().Calls()) {
		byOp[call.Op]++
		if verb, _, _ := strings.Cut(call.Op, " "); verb == "list" || verb == "watch" || verb == "discover" || strings.HasSuffix(call.Op, " configmaps") || call.Op == "get secrets" {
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
}

func TestGCPCallsForEachMachine(t *testing.T) {
	const slow = 3 * time.Second
	for _, c := range []struct {
		name        string
		zones, size int
		operation   time.Duration
		qps         string
		most        float64
	}{
		{"many with slow operations, in three zones at the default rate", 3, 35, slow, "10", 1.3},
		{"many with slow operations, at any rate", 1, 60, slow, "0", 1.3},
		{"a single one with a slow operation", 1, 1, slow, "10", 4},
		{"a few in each zone with very slow operations", 3, 4, 4 * slow, "0", 4},
	} {
		t.Run(c.name, func(t *testing.T) {
			env := newEnvWith(t, sandbox.Options{NoHeartbeats: true, GCP: gcpsim.Options{OperationDelay: c.operation}})
			var machines []*sandbox.Machine
			for zone := range c.zones {
				spec := bytes.Replace(env.GCP.ProviderSpec(env.Namespace), []byte(gcpsim.Zone), fmt.Appendf(nil, "europe-west1-%c", 'b'+zone), 1)
				pool := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Zone: zone + 1, Size: c.size, ProviderSpec: spec, Policy: enforce})
				machines = append(machines, pool.Machines()...)
			}
			env.Run("--cloud-qps=" + c.qps)
			expectBlanked(env, machines...)
			expectGCPCalls(env, machines, int(c.most*float64(len(machines))))
		})
	}
}

func TestGCPRoleThatMayNotListIsAskedOnce(t *testing.T) {
	env := newEnvWith(t, sandbox.Options{NoHeartbeats: true})
	env.GCP.Deny("compute.instances.list")
	first := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Name: "first", Size: 12, Policy: enforce})
	second := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Name: "second", Size: 12})
	env.Run()
	expectBlanked(env, first.Machines()...)
	env.Must(second.SetPolicy(t.Context(), enforce))
	expectBlanked(env, second.Machines()...)

	if byOp := expectGCPCalls(env, env.Machines(), 4*24+1); byOp["instances.list"] != 1 {
		t.Errorf("want one list, got %v", byOp)
	}
}

// expectGCPCalls checks the cost of scrubbing the machines, and returns the calls by their operation.
func expectGCPCalls(env *sandboxtest.Env, machines []*sandbox.Machine, most int) map[string]int {
	env.T.Helper()
	byOp, calls := map[string]int{}, env.GCP.Gate().Calls()
	for _, call := range calls {
		byOp[call.Op]++
	}
	env.T.Log(len(machines), "machines:", byOp)
	if len(calls)-1 > most || byOp["token"] != 1 || byOp["instances.setMetadata"] != len(machines) {
		env.T.Errorf("%d machines cost %v; want one sign-in and at most %d calls, with one write each", len(machines), byOp, most)
	}
	for _, m := range machines {
		if own := callsAbout(env.GCP.Gate(), m.Name); len(own) > 4 {
			env.T.Errorf("%s cost %d calls of its own", m.Name, len(own))
		}
	}
	return byOp
}

func TestGCPFailuresAmongManyWritesAreFound(t *testing.T) {
	env := newEnvWith(t, sandbox.Options{NoHeartbeats: true})
	machines := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Size: 14, Policy: enforce}).Machines()
	raced, ignored, foreign, denied := machines[0], machines[1], machines[2], machines[3:]
	for _, m := range machines[:3] {
		env.GCP.Set(m.Name, func(s *gcpsim.Settings) { s.ServiceAccount = false })
	}
	env.GCP.Set(raced.Name, func(s *gcpsim.Settings) { s.Races, s.LateConflicts = 1, true })
	env.GCP.Set(ignored.Name, func(s *gcpsim.Settings) { s.IgnoreWrites = 1000 })
	env.GCP.Set(foreign.Name, func(s *gcpsim.Settings) { s.Tags = nil })
	env.GCP.Deny(gcpsim.ActAs)
	env.Run()

	for _, m := range denied {
		env.WaitFor(m, record.Failed, record.Forbidden)
	}
	env.WaitFor(ignored, record.Failed, record.NotConfirmed)
	env.WaitFor(foreign, record.Failed, record.IdentityMismatch)
	expectUntouched(env, foreign)
	expectBlanked(env, raced)
	waitForCall(env, env.GCP.Gate(), "instances.list", anyTarget)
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
		}, "instances.list", onAzure},
		{"a throttled account", func(env *sandboxtest.Env, _ []*sandbox.Machine) {
			env.GCP.ExhaustQuota(gcpsim.DefaultProject, time.Hour)
		}, "instances.list", onAzure},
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
