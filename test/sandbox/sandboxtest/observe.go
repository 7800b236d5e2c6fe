package sandboxtest

import (
	"fmt"
	"slices"
	"time"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// Eventually waits until check returns nil.
func (e *Env) Eventually(check func() error) {
	e.T.Helper()
	e.Must(sandbox.Until(e.T.Context(), check))
}

// Consistently fails if check returns an error within the time.
func (e *Env) Consistently(period time.Duration, check func() error) {
	e.T.Helper()
	for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
		e.Must(check())
	}
	e.Must(check())
}

// Object reads the Machine.
func (e *Env) Object(m *sandbox.Machine) *machinev1.Machine {
	e.T.Helper()
	object, err := m.Object(e.T.Context())
	e.Must(err)
	return object
}

// Node reads the Node.
func (e *Env) Node(m *sandbox.Machine) *corev1.Node {
	e.T.Helper()
	node, err := m.Node(e.T.Context())
	e.Must(err)
	return node
}

// Record reads the Machine's record, which is zero if it has none.
func (e *Env) Record(m *sandbox.Machine) *record.Record {
	e.T.Helper()
	r, err := m.Record(e.T.Context())
	e.Must(err)
	return r
}

// WaitFor waits until the record has that state, and that reason unless it is empty.
func (e *Env) WaitFor(m *sandbox.Machine, state record.State, reason record.Reason) (r *record.Record) {
	e.T.Helper()
	e.Eventually(func() error {
		if r = e.Record(m); r.State != state || reason != "" && r.Reason != reason {
			return fmt.Errorf("machine %s is %s/%s (%s), not %s/%s", m.Name, r.State, r.Reason, r.Message, state, reason)
		}
		return nil
	})
	return r
}

// WaitForAll is WaitFor for each machine of a pool.
func (e *Env) WaitForAll(pool *sandbox.Pool, state record.State, reason record.Reason) {
	e.T.Helper()
	machines := pool.Machines()
	if len(machines) == 0 {
		e.T.Fatalf("pool %s has no machines to wait for", pool.Name)
	}
	for _, m := range machines {
		e.WaitFor(m, state, reason)
	}
}

// Calls returns the calls through a gate that keep accepts.
func Calls(gate *sim.Gate, keep func(sim.Call) bool) []sim.Call {
	return slices.DeleteFunc(gate.Calls(), func(call sim.Call) bool { return !keep(call) })
}

// Writes returns the calls through a gate that change something.
func Writes(gate *sim.Gate) []sim.Call {
	return Calls(gate, func(call sim.Call) bool { return call.Write })
}
