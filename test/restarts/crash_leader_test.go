package restarts

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

var leaderFlags = []string{"--leader-elect", "--leader-elect-lease-duration=6s"}

// stuckPool is a pool whose VMs do not finish stopping until they are released.
type stuckPool struct {
	env      *sandboxtest.Env
	machines []*sandbox.Machine
	before   []*corev1.Node
}

func newStuckPool(env *sandboxtest.Env, size, limit int) *stuckPool {
	env.T.Helper()
	postWarden(env, limit)
	p := &stuckPool{env: env, machines: env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: size, Policy: enforce}).Machines()}
	for _, m := range p.machines {
		p.before = append(p.before, env.Node(m))
	}
	p.stick(true)
	return p
}

func (p *stuckPool) stick(stuck bool) {
	for _, m := range p.machines {
		p.env.AWS.Set(m.Name, func(s *awssim.Settings) { s.StuckStopping = stuck })
	}
}

// taken fails unless exactly that many machines are stopping, and the others untouched.
func (p *stuckPool) taken(want int) error {
	var stopping, marked int
	for _, m := range p.machines {
		if m.VM().Power == cloud.Stopping {
			stopping++
		}
		if hasOurTaint(p.env.Node(m)) {
			marked++
		}
	}
	if stopping != want || marked != want {
		return fmt.Errorf("%d VMs are stopping and %d Nodes are tainted, want %d", stopping, marked, want)
	}
	return nil
}

func (p *stuckPool) expectTaken(want int) {
	p.env.T.Helper()
	p.env.Eventually(func() error { return p.taken(want) })
	p.env.Consistently(time.Second, func() error { return p.taken(want) })
}

func (p *stuckPool) expectAllEndWell() {
	p.env.T.Helper()
	for i, m := range p.machines {
		expectEndedWell(p.env, m, p.before[i])
	}
}

func TestLimitHoldsWithStalledWatches(t *testing.T) {
	env := newEnv(t)
	pool := newStuckPool(env, 5, 2)
	resumes := []func(){env.ControlProxy.StallWatches("configmaps"), env.ControlProxy.StallWatches("machines"), env.TargetProxy.StallWatches("nodes")}
	env.Run("--max-concurrent-restarts=2")
	pool.expectTaken(2)

	for _, resume := range resumes {
		resume()
	}
	pool.stick(false)
	pool.expectAllEndWell()
}

func TestLimitHoldsWhenThePlaceGoesUnseen(t *testing.T) {
	env := newEnv(t)
	pool := newStuckPool(env, 2, 1)
	resume := env.ControlProxy.StallWatches("configmaps")
	// Between the binary's read of the ledger and its write, a late write of the leader before it takes the place.
	takePlace := sync.OnceFunc(func() {
		_, err := ledgerStore(env).Update(t.Context(), func(l *ledger.Ledger) error {
			l.Halts["lost"] = ledger.Halt{Pool: "other", Message: "the node was not back", Since: time.Now(), HoldsSlot: true}
			return nil
		})
		if err != nil {
			t.Error(err)
		}
	})
	env.ControlProxy.Gate().Intercept(func(call sim.Call) sim.Fault {
		if call.Op == "update configmaps" {
			takePlace()
		}
		return sim.Fault{}
	})
	env.Run()
	for _, m := range pool.machines {
		env.WaitFor(m, record.Waiting, record.RestartLimit)
	}
	pool.expectTaken(0)

	resume()
	pool.stick(false)
	if result := env.Exec("resume", "other"); result.Code != 0 {
		t.Fatalf("resume: %+v", result)
	}
	pool.expectAllEndWell()
}

func TestLimitHoldsAcrossAChangeOfLeader(t *testing.T) {
	env := newEnv(t)
	pool := newStuckPool(env, 3, 1)
	leader := env.Run(leaderFlags...)
	env.Eventually(func() error { return pool.taken(1) })
	env.Run(leaderFlags...)
	leader.Kill()

	died := time.Now()
	env.Eventually(func() error {
		if len(sandboxtest.Calls(env.AWS.Gate(), func(call sim.Call) bool { return call.At.Sub(died) > time.Second })) == 0 {
			return errors.New("the standby has not taken over")
		}
		return nil
	})
	pool.expectTaken(1)
	pool.stick(false)
	pool.expectAllEndWell()
}

func TestAnEndingProcessStartsItsVMFirst(t *testing.T) {
	t.Parallel()
	cutOff := func(_ *sandbox.Scrubber, control *sandbox.Proxy) { control.SetAway(true) }
	for _, tc := range []struct {
		name string
		end  func(*sandbox.Scrubber, *sandbox.Proxy)
		code int
		// overlap starts the next leader while the VM is still down, so that both tend it.
		overlap bool
	}{
		{name: "on SIGTERM", end: func(leader *sandbox.Scrubber, _ *sandbox.Proxy) { leader.Signal(syscall.SIGTERM) }},
		{name: "on a lost lease", end: cutOff, code: 2},
		{name: "beside the next leader", end: cutOff, code: 2, overlap: true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			env := newEnv(t)
			pool := newStuckPool(env, 2, 1)
			control, err := env.NewProxy(env.Control, env.Control.Config)
			env.Must(err)
			leader := env.Run(append([]string{"--control-kubeconfig=" + control.Kubeconfig}, leaderFlags...)...)
			env.Eventually(func() error { return pool.taken(1) })

			tc.end(leader, control)
			env.Eventually(func() error {
				if leader.Exited() {
					return sandbox.Final(errors.New("the process ended with its VM down"))
				}
				if !strings.Contains(leader.Stderr(), "Starting a stopped VM before exiting") {
					return errors.New("the process has not said why it stays")
				}
				return nil
			})
			if tc.overlap {
				env.Run()
				env.WaitFor(pool.machines[1], record.Waiting, record.RestartLimit)
			}
			pool.expectTaken(1)
			pool.stick(false)
			if result := env.Wait(leader); result.Code != tc.code {
				t.Errorf("the exit code is %d, want %d", result.Code, tc.code)
			}
			if first := pool.machines[0].VM(); first.Power != cloud.Running || first.Stops != 1 {
				t.Errorf("the process left its VM %s after %d stops", first.Power, first.Stops)
			}
			if !tc.overlap {
				if pool.machines[1].VM().Stops > 0 {
					t.Error("a process that was ending began another restart")
				}
				env.Run()
			}
			pool.expectAllEndWell()
		})
	}
}
