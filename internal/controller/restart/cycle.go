package restart

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	// hurriedTimeout bounds a request to an API server while the VM may be stopped.
	hurriedTimeout = 2 * time.Second
	// calmTimeout bounds the requests of a step before the stop, or after the start.
	calmTimeout = 30 * time.Second
)

// cycle is one restart. Its Entry is ahead of what is stored while an API server is away.
type cycle struct {
	*Runner
	ledger.Entry
	name string
	// seen is guarded by Runner.mu, and all else by turn.
	seen sighting
	turn sync.Mutex

	// listed is the entry as the ledger last took it.
	listed *ledger.Entry
	// durable is set if the ledger and the record both show the Entry.
	durable bool
	// leaving is set once the process is ending.
	leaving bool
	ended   bool
	// detail says what the step is waiting for.
	detail string
	vm     *plan.Observation
	// adoptedAt is when this process took the restart over, and reviewed is set once it has read the Node.
	adoptedAt time.Time
	reviewed  bool

	// current has this pass's credentials, and proven the latest that worked.
	current, proven cloud.Switch
	connectErr      error
	status          cloud.Status
	unreadableSince time.Time

	// maybeStopped is set unless we know that no stop of ours can take effect.
	maybeStopped bool
	// doubtSince is when the last stop with an unknown result was sent.
	doubtSince   time.Time
	stopSent     bool
	stopAccepted bool
	writeSince   time.Time
	// sent is the value of the write that the cloud accepted.
	sent      *[]byte
	startedAt time.Time
	booted    bool
}

// pass runs steps until one has to wait, and reports whether nothing is left to do.
func (c *cycle) pass(ctx context.Context, leaving bool) bool {
	c.turn.Lock()
	defer c.turn.Unlock()
	c.leaving = c.leaving || leaving
	if c.leaving && !c.powerPending() {
		return leaving
	}
	c.followMachine()
	statusErr := c.followVM(ctx)

	// After one failure, this pass does not wait for the API server again.
	var saveErr error
	save := func() {
		if saveErr == nil && !c.leaving && !c.ended {
			saveErr = c.save(ctx)
		}
		c.durable = saveErr == nil && !c.leaving
	}
	var stepErr error
	// Stop can hand back to Drain, so the bound is what keeps a pass short.
	for step, turns := record.Reason(""), 0; step != c.Step && turns < 8 && ctx.Err() == nil; turns++ {
		if c.leaving && !c.powerPending() {
			break
		}
		save()
		step = c.Step
		if stepErr = c.run(ctx); step != c.Step {
			c.detail = ""
		}
	}
	if ctx.Err() != nil {
		return false
	}
	c.checkDeadline()
	save()
	for _, err := range []error{statusErr, stepErr, saveErr} {
		if err != nil {
			log.FromContext(ctx).Info("Restart will try again", "step", c.Step, "cause", err.Error())
		}
	}
	return c.ended || leaving && !c.powerPending()
}

func (c *cycle) run(ctx context.Context) error {
	if !c.powerPending() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, calmTimeout)
		defer cancel()
	}
	switch c.Step {
	case record.Cordon:
		return c.cordon(ctx)
	case record.Drain:
		return c.drain(ctx)
	case record.Stop:
		return c.stop(ctx)
	case record.Write:
		return c.write(ctx)
	case record.Start:
		return c.start(ctx)
	case record.WaitForNode:
		return c.waitForNode(ctx)
	case record.Undo:
		return c.undo(ctx)
	}
	// Someone has edited the step. Starting and undoing are right wherever it was.
	c.Then = abandoned(fmt.Sprintf("its step %q is unknown", c.Step))
	if c.Step = record.Undo; c.maybeStopped {
		c.Step = record.Stop
	}
	return nil
}

// afterStop reports whether the VM has been seen to stop.
func (c *cycle) afterStop() bool {
	return c.Step == record.Write || c.Step == record.Start || c.Step == record.WaitForNode || c.Step == record.Undo
}

// powerPending reports whether the VM may be down because of us.
func (c *cycle) powerPending() bool {
	return c.Step == record.Stop && c.maybeStopped || c.Step == record.Write || c.Step == record.Start
}

// giveUp rules out a further stop. The undo waits until an earlier one is ruled out too.
func (c *cycle) giveUp(outcome record.Outcome) {
	c.Then = cmp.Or(c.Then, outcome)
	if !c.maybeStopped {
		c.Step = record.Undo
	}
}

// fail makes this a bad restart. The first cause is the one that is kept.
func (c *cycle) fail(format string, args ...any) {
	c.Failure = cmp.Or(c.Failure, fmt.Sprintf(format, args...))
}

func abandoned(why string) record.Outcome {
	return record.Outcomef(record.Waiting, record.RestartAbandoned, "The restart was undone, because %s. The machine is looked at anew.", why)
}

// machine returns the Machine, or nil if it is gone or has another VM now.
func (c *cycle) machine() *view.Machine {
	if m := c.Source.Machines.Get(c.Source.Key(c.name)); m != nil && m.ProviderID == c.Instance {
		return m
	}
	return nil
}

// readLag is how long the cloud's reads are allowed to lag behind a write.
func (c *cycle) readLag() time.Duration {
	return min(2*time.Minute, c.Source.Settings.RestartTimeout/5)
}

func (c *cycle) overdue() bool {
	return time.Since(c.StopAt) > c.Source.Settings.RestartTimeout
}

// checkDeadline runs after the steps, so that a restart that ended well while no process was watching counts as good.
func (c *cycle) checkDeadline() {
	switch {
	case c.Step == record.Cordon || c.Step == record.Drain || c.Step == record.Stop && !c.stopAccepted:
		// A new process looks at the drain before it judges it.
		looked := c.reviewed || time.Since(c.adoptedAt) > calmTimeout
		if looked && time.Since(c.BeganAt) > c.DrainTimeout && c.Then.IsZero() {
			c.TimedOut = true
			c.giveUp(record.Outcomef(record.Waiting, record.DrainBlocked,
				"The drain was undone after %s: %s. Clear that; it is tried again later, after other machines.", c.DrainTimeout, cmp.Or(c.detail, "it did not finish")))
		}
	case c.powerPending() && c.overdue():
		c.NodeLost = true
		c.fail("the VM was not running again within %s (it was %s)", c.Source.Settings.RestartTimeout, cmp.Or(c.status.Power, "unreadable"))
	}
}
