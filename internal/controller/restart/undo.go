package restart

import (
	"cmp"
	"context"
	"time"

	mcm "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// longestBackoff bounds the wait between two drains of a node that time out.
const longestBackoff = 12 * time.Hour

// undo frees the place last, so that the ledger lists every node that may carry our marks.
func (c *cycle) undo(ctx context.Context) error {
	if err := c.unmarkNode(ctx, c.Node, c.sighting().deleting()); err != nil || !c.durable {
		return err
	}
	if m := c.machine(); m != nil && m.OwnRecord().UnderWay() {
		if err := c.Store(ctx, m, c.result(c.Source.Input(m, time.Now()))); err != nil {
			return err
		}
	}
	err := c.Source.UpdateLedger(ctx, func(l *ledger.Ledger) {
		delete(l.Restarts, c.name)
		holdPlace(l, c.name, c.NodeLost)
	})
	c.ended = err == nil
	return err
}

func (r *Runner) unmarkNode(ctx context.Context, name string, deleting bool) error {
	node, err := r.Source.FreshNode(ctx, name)
	if node == nil {
		return err
	}
	// MCM uncordons a node itself when its in-place update is over.
	_, updating := node.Labels[mcm.LabelKeyNodeSelectedForUpdate]
	return r.patchNode(ctx, node, func(node *corev1.Node) error { return unmark(node, deleting || updating) })
}

func holdPlace(l *ledger.Ledger, machine string, hold bool) {
	if halt, halted := l.Halts[machine]; halted {
		halt.HoldsPlace = hold
		l.Halts[machine] = halt
	}
}

// result returns the record that the restart leaves.
func (c *cycle) result(in plan.Input) record.Record {
	switch {
	case c.Written != nil && !c.NodeLost && !in.Machine.Deleting:
		return in.Restarted(*c.Written)
	case c.Failure != "":
		r, restart := in.Conclude(c.failed("")), c.Restart
		restart.Step = record.RestartFailed
		r.Restart = &restart
		return r
	}
	r := in.Conclude(cmp.Or(c.Then, abandoned("it could not go on")))
	if c.TimedOut {
		r.NotBefore = record.Stamp(in.Now.Add(min(c.DrainTimeout<<min(r.DrainFailures, 10), longestBackoff)))
		r.DrainFailures++
	}
	return r
}

// Tidy settles what an ended restart left open: a node that came back late, and
// marks that outlived both the ledger and the record. It reports whether it stored a record.
func (r *Runner) Tidy(ctx context.Context, in plan.Input) (stored bool, err error) {
	m := in.Machine
	if in.Node == nil {
		return false, nil
	}
	if in.Node.Marked && in.SameInstance {
		l, err := r.Source.LedgerStore().Get(ctx)
		if err == nil && !l.Restarting(m.Node) {
			err = r.unmarkNode(ctx, m.Node, m.Deleting)
		}
		if err != nil {
			return false, err
		}
	}
	failed := m.OwnRecord()
	if failed == nil || failed.Restart == nil || !failed.Restart.NodeLost || !newBoot(in.Node, failed.Restart) || !in.Gate.Up(in.Node) {
		return false, nil
	}
	if err := r.Source.UpdateLedger(ctx, func(l *ledger.Ledger) { holdPlace(l, m.Name, false) }); err != nil {
		return false, err
	}
	back, restart := *failed, *failed.Restart
	restart.NodeLost = false
	if back.Restart = &restart; restart.Written != nil {
		back = in.Restarted(*restart.Written)
	}
	return true, r.Store(ctx, m, back)
}
