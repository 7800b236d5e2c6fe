package restart

import (
	"context"
	"errors"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// lastCheckTimeout bounds the checks before a stop is sent again, as the first may have worked.
const lastCheckTimeout = 10 * time.Second

func (c *cycle) stop(ctx context.Context) error {
	if c.maybeStopped {
		switch c.status.Power {
		case cloud.Stopped:
			c.Step = record.Write
			return nil
		case cloud.Stopping:
			c.stopAccepted = true
			return nil
		case "":
			// A VM that cannot be read may be stopped all the same.
			if time.Since(c.unreadableSince) > c.readLag()/2 {
				return c.sendStart(ctx)
			}
			return nil
		}
	}
	switch {
	case c.stopAccepted && !c.overdue():
		return nil
	case !c.stopAccepted && c.Then.IsZero() && !c.leaving:
		return c.sendStop(ctx)
	case !c.maybeStopped:
		c.Step = record.Undo
		return nil
	}
	return c.settleDoubt(ctx)
}

func (c *cycle) sendStop(ctx context.Context) error {
	if !c.durable {
		c.detail = "the intent to stop could not be recorded"
		return nil
	}
	if passed, err := c.lastCheck(ctx); !passed {
		return err
	}
	// Neither the time that no process was running nor that of rejected stops counts against the node.
	inDoubt, delayed := c.maybeStopped, c.stopSent != c.maybeStopped
	c.maybeStopped, c.stopSent = true, true
	sentAt := record.Stamp(time.Now())
	err := c.call(ctx, func(s cloud.Switch) error { return s.Stop(ctx, c.Instance) })
	switch {
	case err == nil:
		c.stopAccepted, c.detail = true, ""
	case cloud.KindOf(err) == cloud.Transient:
		c.doubtSince, c.detail = time.Now(), err.Error()
	case refused(err):
		// The next machine would be drained for the same refusal.
		c.maybeStopped = inDoubt
		c.fail("the stop was refused (%v)", err)
		c.giveUp(abandoned("the stop was refused"))
	default:
		c.maybeStopped, c.detail = inDoubt, err.Error()
	}
	if delayed && c.maybeStopped {
		c.StopAt = sentAt
	}
	return err
}

// lastCheck reads the VM, the Node and its pods once more, past every cache.
func (c *cycle) lastCheck(ctx context.Context) (passed bool, err error) {
	if c.maybeStopped {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, lastCheckTimeout)
		defer cancel()
	}
	m := c.machine()
	if m == nil {
		return false, nil
	}
	// The VM comes first, since its calls may queue and the Node must be fresh.
	if err := c.examine(ctx, c.Source.Input(m, time.Now())); err != nil {
		// A pause or a dead node must end the drain even if the VM cannot be read.
		_, _, reviewErr := c.review(ctx)
		return false, errors.Join(err, reviewErr)
	}
	if c.maybeStopped && c.vm.Status.Power != cloud.Running {
		return false, nil
	}
	node, left, err := c.review(ctx)
	if node == nil {
		return false, err
	}
	if left == "" {
		if left, err = c.Drainer.Left(ctx, node); err != nil {
			return false, err
		}
	}
	switch {
	case left == "":
		return true, nil
	case c.maybeStopped:
		c.giveUp(abandoned(left))
	default:
		c.Step, c.StopAt = record.Drain, time.Time{}
	}
	return false, nil
}

// settleDoubt ends a restart whose VM still reads as running, though a stop may have been sent.
func (c *cycle) settleDoubt(ctx context.Context) error {
	node, wait := c.Source.Node(c.Node), c.readLag()
	nodeDown := node != nil && !node.Ready
	if nodeDown {
		wait = c.Source.Settings.RestartTimeout
	}
	if c.detail = "it reads as running, but a stop may still show"; !c.stopAccepted && time.Since(c.doubtSince) < wait {
		return nil
	}
	if c.stopAccepted {
		c.fail("the cloud accepted the stop, but never showed it")
	}
	if !c.startDue() {
		return nil
	}
	// A start does nothing to a running VM, and does not depend on reads. One that is
	// refused, as for lack of capacity, or that leaves the node down, shows that they are wrong.
	err := c.sendStart(ctx)
	if err != nil && cloud.KindOf(err) != cloud.Forbidden || c.stopAccepted && (err != nil || nodeDown) {
		return err
	}
	c.maybeStopped, c.NodeLost = false, false
	c.giveUp(abandoned("the VM did not stop"))
	return nil
}
