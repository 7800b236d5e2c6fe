package restart

import (
	"context"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/recorder"
)

// latePolls is, in poll intervals, how often a node that is up but not yet back is looked at.
const latePolls = 15

// NeedsCleanup reports whether an ended restart may have left something open on the machine.
func (c *Controller) NeedsCleanup(m *view.Machine) bool {
	l, _ := c.source.Ledger()
	node := c.source.Node(m.Node)
	return node != nil && (node.Marked || m.OwnRecord().NodeLost() || l != nil && l.Halts[m.Name].HoldsSlot)
}

// cleanUp settles marks that outlived both the ledger and the record, and a node that came back late.
func (c *Controller) cleanUp(ctx context.Context, name string) recorder.Result {
	m := c.source.Machines.Get(c.source.Key(name))
	if _, restarting, _ := c.source.Restarting(name); m == nil || restarting || !c.source.ControlSynced() || !c.NeedsCleanup(m) {
		return recorder.Result{}
	}
	in := c.source.Input(m, c.source.Clock.Now())
	if in.Node == nil || !in.SameInstance {
		return recorder.Result{}
	}
	if in.Node.Marked {
		if err := c.unmarkOrphan(ctx, m); err != nil {
			return recorder.Result{Err: err}
		}
	}
	if !in.Gate.Up(in.Node) {
		return recorder.Result{}
	}
	return c.welcomeBack(ctx, in)
}

// unmarkOrphan reads the Node before the ledger: a restart that begins in between changes the Node, which fails the patch.
func (c *Controller) unmarkOrphan(ctx context.Context, m *view.Machine) error {
	node, err := c.source.FreshNode(ctx, m.Node)
	if node == nil {
		return err
	}
	l, err := c.source.LedgerStore().Get(ctx)
	if err != nil || l.Restarting(m.Node) {
		return err
	}
	return c.unmark(ctx, m, node, nil)
}

// welcomeBack frees the slot of a lost node that is back, and records what its restart achieved. The halt stays.
func (c *Controller) welcomeBack(ctx context.Context, in plan.Input) recorder.Result {
	failed := in.Machine.OwnRecord()
	if failed.NodeLost() {
		if !failed.Restart.NewBoot(in.Node.BootID) {
			return recorder.Result{}
		}
		if lacks, err := c.lacks(ctx, in.Node, *failed.Restart, failed.Restart.StopAt); lacks != "" || err != nil {
			return recorder.Result{Err: err, Plan: plan.Plan{RetryAt: in.Now.Add(latePolls * c.timing.PollInterval)}}
		}
	}
	if in.Ledger != nil && in.Ledger.Halts[in.Machine.Name].HoldsSlot {
		if err := c.source.UpdateLedger(ctx, func(l *ledger.Ledger) error { l.HoldSlot(in.Machine.Name, false); return nil }); err != nil {
			return recorder.Result{Err: err}
		}
	}
	if !failed.NodeLost() {
		return recorder.Result{}
	}
	back, restart := *failed, *failed.Restart
	restart.NodeLost = false
	if back.Restart = &restart; restart.Written != nil {
		back = in.Restarted(*restart.Written)
	}
	return recorder.Result{Machine: in.Machine, Plan: plan.Plan{Action: plan.Report, Record: back}}
}
