package restarts

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

func countCalls(gate *sim.Gate, ops ...string) int {
	return len(sandboxtest.Calls(gate, func(call sim.Call) bool { return slices.Contains(ops, call.Op) }))
}

func TestAMissingRightOfTheAdmissionIsNamedAndBackedOff(t *testing.T) {
	t.Parallel()
	for op, names := range map[string]string{"update configmaps": "ledger", "list poddisruptionbudgets": "budgets"} {
		t.Run(op, func(t *testing.T) {
			env := newEnv(t)
			pool := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 3, Policy: enforce})
			for _, m := range pool.Machines() {
				env.Pod(m, m.Name)
			}
			gate := env.ControlProxy.Gate()
			if strings.HasPrefix(op, "list") {
				gate = env.TargetProxy.Gate()
			}
			grant := gate.Intercept(func(call sim.Call) (fault sim.Fault) {
				if call.Op == op {
					fault.Fail = sim.Deny
				}
				return fault
			})
			env.Run()
			for _, m := range pool.Machines() {
				if r := env.WaitFor(m, record.Failed, record.Forbidden); !strings.Contains(r.Message, names) {
					t.Errorf("the message does not name the %s: %s", names, r.Message)
				}
			}
			time.Sleep(time.Second)
			tries := sandboxtest.Calls(gate, func(call sim.Call) bool { return call.Op == op })
			for i := 1; i < len(tries); i++ {
				if gap := tries[i].At.Sub(tries[i-1].At); gap < 3*time.Second {
					t.Fatalf("it was tried again after %s", gap)
				}
			}
			grant()
			env.WaitForAll(pool, record.Scrubbed, record.Blanked)
		})
	}
}

func TestAPoolThatMayNotStopHoldsUpNoOther(t *testing.T) {
	env := newEnv(t)
	// By its name, and since its drains are lighter, it is the first choice.
	denied := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Name: "denied", Size: 21, Policy: enforce})
	for _, m := range denied.Machines() {
		env.AWS.Set(m.Name, func(s *awssim.Settings) { s.Denied = []string{"ec2:StopInstances"} })
	}
	healthy := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Name: "healthy", Size: 1, Policy: enforce}).Machines()[0]
	env.Pod(healthy, "app")
	env.Run()

	env.WaitFor(healthy, record.Scrubbed, record.Blanked)
	env.WaitForAll(denied, record.Failed, record.Forbidden)
	stop := callsTo(env.AWS.Gate(), "StopInstances", healthy.Name)[0]
	if tried := sandboxtest.Calls(env.AWS.Gate(), func(call sim.Call) bool {
		return call.Op == "StopInstances" && call.DryRun && call.Target != healthy.Name && call.At.Before(stop.At)
	}); len(tried) > 2*denied.Size {
		t.Errorf("the healthy pool's turn came after %d tries of the other", len(tried))
	}
}

func TestWaitingCostsNextToNothingWhileASiblingFlaps(t *testing.T) {
	const size, flaps = 20, 3
	b := newBench(t)
	pool := b.Pool(sandbox.PoolSpec{Cloud: b.AWS, Size: size, Policy: enforce})
	ctx, sibling, blocker := t.Context(), pool.Machines()[0], b.newTrial(t)
	b.Must(sibling.SetPhase(ctx, machinev1.MachinePending))
	b.Run()
	for _, m := range pool.Machines()[1:] {
		b.WaitFor(m, record.Waiting, record.PoolUnhealthy)
	}

	// Each restart in another pool takes the one slot and gives it back, which turns every reason over twice.
	control, began := b.ControlProxy.Gate(), time.Now()
	rewrites := func() int {
		return len(sandboxtest.Calls(control, func(call sim.Call) bool {
			return call.Op == "patch machines" && strings.HasPrefix(call.Target, pool.Deployment)
		}))
	}
	before, reads := rewrites(), countCalls(b.AWS.Gate(), "DescribeInstances")
	for i := range flaps {
		b.Must(sibling.SetPhase(ctx, []machinev1.MachinePhase{machinev1.MachineUnknown, machinev1.MachinePending}[i%2]))
		want := endedWell
		want.reason, want.stops, want.content = record.Replaced, i+1, new(fmt.Sprint("# round ", i))
		blocker.set(sandbox.Policy{"mode": "enforce", "replacement": *want.content})
		blocker.expect(want)
	}
	if got, most := rewrites()-before, 10+flaps+int(time.Since(began)/(5*time.Second)); got > most {
		t.Errorf("%d waiting machines cost %d patches, want at most %d", size, got, most)
	}
	own := len(sandboxtest.Calls(b.AWS.Gate(), func(call sim.Call) bool { return call.Op == "DescribeInstances" && call.Target == blocker.m.Name }))
	if more := countCalls(b.AWS.Gate(), "DescribeInstances") - reads - own; more > 0 {
		t.Errorf("waiting cost %d reads of a VM", more)
	}
}

func TestNewFlagsHaveAStopProtectedMachineReadAfterTheSettleTime(t *testing.T) {
	b := newBench(t)
	run, tr := b.start(), b.newTrial(t)
	tr.setVM(func(s *awssim.Settings) { s.StopProtected = true })
	tr.optIn()
	tr.expectNotBegun(ending{state: record.Skipped, reason: record.StopProtected})
	run.Kill()
	tr.setVM(func(s *awssim.Settings) { s.StopProtected = false })
	b.start("--restart-timeout=11m", "--settle=1s")
	tr.expect(endedWell)
}

func TestRestartsTakeTurnsAtTheLedger(t *testing.T) {
	env := newEnv(t)
	pool := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 6, Policy: enforce})
	var writing sync.Mutex
	var raced atomic.Int32
	env.ControlProxy.Gate().Intercept(func(call sim.Call) (fault sim.Fault) {
		switch {
		case call.Op != "update configmaps":
		case writing.TryLock():
			time.Sleep(50 * time.Millisecond) // so that a second write has the time to arrive
			writing.Unlock()
		default:
			raced.Add(1)
		}
		return fault
	})
	env.Run("--max-concurrent-restarts=3")
	env.WaitForAll(pool, record.Scrubbed, record.Blanked)
	if raced.Load() > 0 {
		t.Errorf("%d writes of the ledger were sent during another, so one of each pair had to conflict", raced.Load())
	}
}
