package scrub

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/internal/recorder"
)

// maxWipes is how many nodes are wiped at a time.
const maxWipes = 5

// nodeWipe takes a machine's node wipe one step further, and reports whether there was one to take. The steps
// are the record, the ledger entry, the Node's label and the pod's verdict. Then the label goes, and the entry.
func (c *Controller) nodeWipe(ctx context.Context, name string, in plan.Input, ours bool) (result recorder.Result, handled bool) {
	l, _ := c.source.Ledger()
	if l == nil || !c.source.ControlSynced() || !c.source.Nodes.Synced() {
		return result, false
	}
	defer c.wakeWipes()
	entry, listed := l.Wipes[name]
	var p plan.Plan
	var backoff recorder.Backoff
	if ours {
		s := c.stateOf(in.Machine)
		if in.VM, backoff = s.toWipe, s.backoff; in.VM != nil || listed {
			p = plan.Decide(in)
		}
		if in.VM != nil && p.Action != plan.Wipe {
			c.update(in.Machine, func(s *state) { s.toWipe = nil })
		}
	}
	again := recorder.RetryAt(c.source.Clock.Now())
	failed := backoff.Outcome.Reason == record.WipeFailed && backoff.RetryAt.After(in.Now)
	switch current := listed && ours && !failed && entry.Node == in.Machine.Node && entry.Instance == in.Machine.ProviderID; {
	case current && p.Action == plan.Wipe:
		return c.followWipe(ctx, in, p, entry), true
	case current && len(l.Pauses) == 0 && undecided(in, p):
		c.Queue.AddAfter(name, c.pollInterval)
		return result, false
	case listed:
		if again.Err = c.setWipeLabel(ctx, entry.Node, false); again.Err == nil {
			again.Err = c.source.UpdateLedger(ctx, func(l *ledger.Ledger) error { delete(l.Wipes, name); return nil })
		}
	case ours && in.Node != nil && in.Node.WipeLabel && !l.Wiping(in.Node.Name):
		again.Err = c.setWipeLabel(ctx, in.Node.Name, false)
	case p.Action == plan.Wipe && backoff.RetryAt.After(in.Now):
		return backoff.Result(in), true
	case p.Action == plan.Wipe:
		return c.beginWipe(ctx, in, p), true
	default:
		return result, false
	}
	return again, true
}

// undecided reports whether a new process has yet to settle the machine and read its VM, before it takes over a wipe.
func undecided(in plan.Input, p plan.Plan) bool {
	stored := in.Machine.OwnRecord()
	return in.VM == nil && (p.Action == plan.Read || p.Action == plan.Leave) &&
		stored != nil && (stored.Reason == record.Wiping || stored.Reason == record.WipeFailed)
}

// beginWipe stores the request once there is a slot, and the node has no pod whose verdict could pass for the answer.
func (c *Controller) beginWipe(ctx context.Context, in plan.Input, p plan.Plan) recorder.Result {
	m := in.Machine
	if len(in.Ledger.Wipes) >= maxWipes {
		c.update(m, func(*state) { c.wipeWaiters.Insert(m.Name) })
		return recorder.Result{Machine: m, Plan: in.Wiping(p)}
	}
	_, pods, err := c.wipePods(ctx, m.Node)
	if err != nil {
		return c.failWipe(in, p, err)
	}
	if len(pods) > 0 {
		outcome := record.Outcomef(record.Waiting, record.Wiping, "The wipe begins once the pod %s/%s of an earlier one has gone.", pods[0].Namespace, pods[0].Name)
		return reportAndRetry(in, in.ReportLive(p, outcome), c.pollInterval)
	}
	if err := c.recorder.Store(ctx, m, in.Wiping(p).Record); err != nil {
		return recorder.Result{Err: err}
	}
	// The pauses are in the same object, so no wipe begins behind the back of an uninstall.
	if err := c.source.UpdateLedger(ctx, func(l *ledger.Ledger) error {
		if len(l.Pauses) == 0 && len(l.Wipes) < maxWipes {
			l.Wipes[m.Name] = ledger.Wipe{Node: m.Node, Instance: m.ProviderID, Since: record.Stamp(in.Now)}
		}
		return nil
	}); err != nil {
		return c.fail(in, err)
	}
	return recorder.RetryAt(in.Now)
}

// followWipe labels the Node, and then looks for the verdict.
func (c *Controller) followWipe(ctx context.Context, in plan.Input, p plan.Plan, entry ledger.Wipe) recorder.Result {
	overdue := in.Now.Sub(entry.Since) > in.NodeWipeTimeout
	if !in.Node.WipeLabel && !overdue {
		_, unmet, err := c.lastCheck(ctx, in, p)
		if err == nil && unmet.IsZero() {
			err = c.setWipeLabel(ctx, entry.Node, true)
		}
		if err != nil {
			return c.fail(in, err)
		}
		return reportAndRetry(in, in.Wiping(p), c.pollInterval)
	}
	wiped, err := c.readVerdict(ctx, entry.Node, overdue)
	switch {
	case err != nil:
		return c.failWipe(in, p, err)
	case !wiped:
		return reportAndRetry(in, in.Wiping(p), c.pollInterval)
	}
	in.Wiped = true
	return reportAndRetry(in, c.conclude(in, plan.Decide(in)).Plan, 0)
}

func reportAndRetry(in plan.Input, p plan.Plan, after time.Duration) recorder.Result {
	p.RetryAt = in.Now.Add(after)
	return recorder.Result{Machine: in.Machine, Plan: p}
}

// failWipe records an error and backs off. After a wipeFailure, the next reconcile ends the request.
func (c *Controller) failWipe(in plan.Input, p plan.Plan, err error) recorder.Result {
	if !errors.As(err, new(wipeFailure)) {
		return c.fail(in, err)
	}
	p = in.ReportLive(p, record.Outcomef(record.Failed, record.WipeFailed, "The node wipe failed: %v. It is tried again.", err))
	c.update(in.Machine, func(s *state) { s.backoff = s.backoff.After(p.Record.Outcome, 0, in.Now) })
	return reportAndRetry(in, p, 0)
}

// wakeWipes queues a waiting machine if a slot is free. Its reconcile ends here too, and so queues the next.
func (c *Controller) wakeWipes() {
	l, _ := c.source.Ledger()
	c.mu.Lock()
	defer c.mu.Unlock()
	if l != nil && len(l.Wipes) < maxWipes {
		if name, found := c.wipeWaiters.PopAny(); found {
			c.Queue.Add(name)
		}
	}
}

func (c *Controller) setWipeLabel(ctx context.Context, name string, on bool) error {
	node, err := c.source.FreshNode(ctx, name)
	if node == nil {
		return err
	}
	edited := node.DeepCopy()
	if delete(edited.Labels, record.WipeLabel); on {
		metav1.SetMetaDataLabel(&edited.ObjectMeta, record.WipeLabel, "requested")
	}
	if _, err = c.source.PatchNode(ctx, node, edited); apierrors.IsConflict(err) {
		return recorder.ErrStale
	}
	return err
}
