package restarts

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

// crashRig has MCM tend two machines, and restarts them in turn, as often as it is asked to.
type crashRig struct {
	env     *sandboxtest.Env
	pool    *sandbox.Pool
	warden  *warden
	process atomic.Pointer[sandbox.Scrubber]
	rounds  int
}

func newCrashRig(t *testing.T) *crashRig {
	t.Helper()
	env := sandboxtest.New(t, clusters, sandbox.Options{MCM: true, StepDelay: crashStepDelay})
	pool, err := env.AddPool(t.Context(), sandbox.PoolSpec{Cloud: env.AWS, Size: 2})
	env.Must(err)
	return &crashRig{env: env, pool: pool, warden: postWarden(env, 1)}
}

// awaitMachines also gives each Node marks of someone else's, which must survive.
func (r *crashRig) awaitMachines() {
	ctx := r.env.T.Context()
	r.env.Must(r.pool.WaitRunning(ctx))
	for _, m := range r.pool.Machines() {
		r.env.Must(m.UpdateNode(ctx, func(node *corev1.Node) {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: "example.com/admin", Effect: corev1.TaintEffectPreferNoSchedule})
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, record.ScaleDownDisabled, "false")
		}))
	}
}

// record returns the points of a restart in which nothing goes wrong.
func (r *crashRig) record(t *testing.T) (points []crashPoint) {
	t.Helper()
	r.restart(t, "", func(point crashPoint) sim.Fault {
		if !slices.Contains(points, point) {
			points = append(points, point)
		}
		return sim.Fault{}
	})
	return points
}

// strike runs a restart with the mishap at the point.
func (r *crashRig) strike(t *testing.T, point crashPoint, mishap crashMishap) {
	t.Helper()
	kill := func() { r.process.Load().Kill() }
	struck := false
	for range 5 {
		r.restart(t, point.op, func(at crashPoint) sim.Fault {
			if struck || at != point {
				return sim.Fault{}
			}
			struck = true
			return mishap.fault(kill)
		})
		if struck {
			return
		}
		kill() // some calls are made once in a process's life
	}
	t.Fatal("no restart came to this point")
}

// restart takes the next machine through a restart that must end well, and replaces each process that dies.
// It asks intercept, one call at a time, about those with that op, or about all.
func (r *crashRig) restart(t *testing.T, op string, intercept func(crashPoint) sim.Fault) {
	t.Helper()
	env, ctx := &sandboxtest.Env{Env: r.env.Env, T: t}, t.Context()
	r.rounds++
	m := r.pool.Machines()[r.rounds%2]
	env.Pod(m, fmt.Sprintf("app-%d", r.rounds))
	before, stops := env.Node(m), m.VM().Stops
	_, err := ledgerStore(env).Update(ctx, func(l *ledger.Ledger) error {
		*l = ledger.Ledger{Version: l.Version, Controller: l.Controller}
		return nil
	})
	env.Must(err)
	env.Must(r.pool.WaitRunning(ctx))

	var mu sync.Mutex
	over := false
	defer func() {
		mu.Lock()
		defer mu.Unlock()
		over = true
	}()
	for _, gate := range []*sim.Gate{env.AWS.Gate(), env.ControlProxy.Gate(), env.TargetProxy.Gate()} {
		defer gate.Intercept(func(call sim.Call) sim.Fault {
			if call.DryRun {
				call.Op += " dry run"
			}
			mu.Lock()
			defer mu.Unlock()
			// The ledger is created for the settings, which are no part of a restart.
			if over || call.Op == "create configmaps" || !call.Write && gate != env.AWS.Gate() || op != "" && call.Op != op {
				return sim.Fault{}
			}
			point, err := r.locate(ctx, m)
			r.warden.note(err)
			point.op, point.stopped = call.Op, m.VM().Stops > stops
			return intercept(point)
		})()
	}
	defer r.delayBoot(m)()

	revive := func() {
		if process := r.process.Load(); process == nil || process.Exited() {
			r.process.Store(env.Run("--restart-poll-interval=" + crashPollInterval.String()))
		}
	}
	revive()
	env.AWS.SetUserData(m.Name, awssim.Slot, m.UserData)
	env.Must(m.Update(ctx, func(object *machinev1.Machine) {
		delete(object.Labels, record.StateLabel)
		delete(object.Annotations, record.Annotation)
		enforce.Apply(&object.ObjectMeta)
	}))
	env.Eventually(func() error {
		revive()
		if err := errors.Join(r.warden.err(), scrubbedAfter(ctx, m, stops+1)); err != nil {
			return err
		}
		return errors.Join(nodeAsItWas(ctx, m, before), ledgerEmpty(ctx, env))
	})
	if made := len(env.Machines()); made != r.pool.Size {
		t.Fatalf("MCM has made %d machines for a pool of %d", made, r.pool.Size)
	}
}

func (r *crashRig) locate(ctx context.Context, m *sandbox.Machine) (point crashPoint, err error) {
	l, ledgerErr := ledgerStore(r.env).Get(ctx)
	stored, recordErr := m.Record(ctx)
	if err := errors.Join(ledgerErr, recordErr); err != nil {
		return point, err
	}
	point.ledger = l.Restarts[m.Name].Step
	if stored.State == record.Restarting || stored.State == record.Scrubbed {
		point.record = stored.Reason
	}
	return point, nil
}

// delayBoot keeps the node down until the binary has found it so, which makes every restart wait for it.
func (r *crashRig) delayBoot(m *sandbox.Machine) (remove func()) {
	m.Behave(sandbox.Behavior{StayDown: true})
	bootID := m.VM().BootID
	var looks atomic.Int32
	return r.env.TargetProxy.Gate().Intercept(func(call sim.Call) sim.Fault {
		if call.Op == "get nodes" && m.VM().BootID != bootID && looks.Add(1) == 2 {
			m.Behave(sandbox.Behavior{})
		}
		return sim.Fault{}
	})
}
