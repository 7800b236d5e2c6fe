// Package admission picks the next restart, tries its permissions, and writes
// its ledger entry. It writes nothing else, and admits one machine at a time.
package admission

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/internal/recorder"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

const (
	// shortlist is how many candidates are compared for one restart.
	shortlist = 20
	// slowPolls is, in poll intervals, how long the choice waits for more candidates, and a blocked drain for another look.
	slowPolls = 15
	// maxPatience is how many times longer than that a blocked drain may wait, where very many do.
	maxPatience = 20
)

// Controller has one thing to reconcile: the free slots.
type Controller struct {
	Candidates *Candidates
	// Reading reports whether VMs are being read, any of which may become a candidate.
	Reading func() bool

	source       *provider.Source
	queue        *recorder.Queue
	pollInterval time.Duration
	addedAt      atomic.Pointer[time.Time]

	// gatheringSince is when the choice first waited for more candidates.
	gatheringSince time.Time
	backoff        recorder.Backoff
}

// Add adds the controller to the manager.
func Add(mgr manager.Manager, r *recorder.Recorder, pollInterval time.Duration) (c *Controller, err error) {
	c = &Controller{source: r.Source, pollInterval: pollInterval}
	c.Candidates = &Candidates{OnAdd: func() {
		c.addedAt.Store(new(c.source.Clock.Now()))
		c.Reconsider()
	}}
	c.queue, err = r.AddController(mgr, "admission", 1, c.reconcile)
	return c, err
}

// Reconsider has the choice made again soon. Changes come in bursts, so it is not made at once.
func (c *Controller) Reconsider() {
	if c.addedAt.Load() != nil {
		c.queue.AddAfter("", c.pollInterval)
	}
}

// choice is a candidate that the plan would restart, unless its drain is blocked.
type choice struct {
	Candidate
	in plan.Input
}

func (c *Controller) reconcile(ctx context.Context, _ string) recorder.Result {
	now := c.source.Clock.Now()
	if now.Before(c.backoff.RetryAt) {
		return recorder.RetryAt(c.backoff.RetryAt)
	}
	recovering, err := c.followRecovery(ctx, now)
	choices, retryAt := c.eligible(now)
	if err != nil {
		log.FromContext(ctx).Info("The workloads of the last drain will be looked at again", "cause", err.Error())
		retryAt = now.Add(slowPolls * c.pollInterval)
	} else if recovering {
		retryAt = now.Add(c.pollInterval)
	}
	if len(choices) == 0 {
		c.gatheringSince = time.Time{}
		return recorder.RetryAt(retryAt)
	}
	if c.gathering(now) {
		return recorder.RetryAt(now.Add(c.pollInterval))
	}
	best, err := c.weigh(ctx, choices)
	if best != nil {
		err = c.admit(ctx, *best)
	}
	if err != nil {
		log.FromContext(ctx).Info("No restart can be admitted", "cause", err.Error())
		c.backoff = c.backoff.Fail(err, now)
	} else if best != nil {
		c.backoff = recorder.Backoff{}
	}
	c.Candidates.share(c.backoff)
	return recorder.RetryAt(now) // another slot may be free
}

// eligible returns the first candidates that may go now, and when time alone may free another.
func (c *Controller) eligible(now time.Time) (choices []choice, retryAt time.Time) {
	l, _ := c.source.Ledger()
	if l == nil || len(l.Pauses) > 0 || l.SlotsTaken() >= c.source.Settings.MaxConcurrentRestarts {
		return nil, retryAt
	}
	fleet := c.source.Fleet()
	for candidate := range c.Candidates.All {
		m := c.source.Machines.Get(c.source.Key(candidate.Name))
		if _, restarting, _ := c.source.Restarting(candidate.Name); m == nil || restarting {
			continue
		}
		in := c.source.Input(m, now)
		in.VM, in.Fleet = candidate.VM, fleet
		if candidate.forecastHolds(l, now) {
			in.Drain = candidate.Forecast
		}
		p, due := plan.Decide(in), candidate.Backoff.RetryAt
		if p.Action != plan.Restart {
			if due = p.RetryAt; in.Drain != nil && (due.IsZero() || candidate.ForecastDue.Before(due)) {
				due = candidate.ForecastDue
			}
		} else if !due.After(now) {
			if choices = append(choices, choice{candidate, in}); len(choices) == shortlist {
				break
			}
		}
		if due.After(now) && (retryAt.IsZero() || due.Before(retryAt)) {
			retryAt = due
		}
	}
	return choices, retryAt
}

// gathering reports whether to wait, since the best choice may not be a candidate yet.
func (c *Controller) gathering(now time.Time) bool {
	c.gatheringSince = cmp.Or(c.gatheringSince, now)
	sinceAdded, longest := now.Sub(*c.addedAt.Load()), slowPolls*c.pollInterval
	return now.Sub(c.gatheringSince) < longest && (sinceAdded < c.pollInterval || sinceAdded < longest && c.Reading())
}

// admit reads the VM again, tries the permissions and takes a slot. It returns only errors that any machine would meet.
func (c *Controller) admit(ctx context.Context, best choice) error {
	in, err := c.try(ctx, best)
	if err != nil {
		c.Candidates.update(best.Name, func(candidate *Candidate) { candidate.Backoff = candidate.Backoff.Fail(err, in.Now) })
		c.Candidates.OnChange(best.Name)
		return nil
	}
	if err := c.source.ConfirmRestart(ctx, in.Machine); err != nil {
		return err
	}
	err = c.source.UpdateLedger(ctx, func(l *ledger.Ledger) error {
		m := c.source.Machines.Get(in.Machine.NamespacedName)
		if _, waits := c.Candidates.Get(best.Name); m == nil || !waits {
			return nil
		}
		// The caches may have moved on during those calls, and this ledger is what the write is conditional on.
		now := c.source.Input(m, c.source.Clock.Now())
		now.VM, now.Drain, now.Fleet, now.Ledger = in.VM, best.Forecast, c.source.Fleet(), l
		if _, listed := l.Restarts[m.Name]; !listed && plan.Decide(now).Action == plan.Restart {
			l.Restarts[m.Name] = ledger.Entry{Pool: m.Pool(), Class: m.Class, Instance: m.ProviderID, Restart: record.Restart{
				Step: record.Cordon, Node: m.Node, BootID: now.Node.BootID, LaunchedAt: in.VM.Status.LaunchedAt.UTC(), BeganAt: record.Stamp(now.Now),
				Drain: best.Forecast.Progress,
			}}
		}
		return nil
	})
	if err == nil {
		c.Candidates.update(best.Name, func(candidate *Candidate) {
			// If it was not admitted after all, the next try must not follow at once.
			candidate.VM, candidate.Backoff = in.VM, recorder.Backoff{RetryAt: in.Now.Add(c.pollInterval)}
		})
		c.Candidates.OnChange(best.Name)
	}
	return err
}

// try returns the input with the VM as it is now.
func (c *Controller) try(ctx context.Context, best choice) (plan.Input, error) {
	in := best.in
	connection, err := c.source.Connect(ctx, c.source.Class(in.Machine))
	if err != nil {
		return in, err
	}
	instance, vm, err := connection.Examine(ctx, in)
	if in.VM = vm; err != nil || plan.Decide(in).Action != plan.Restart {
		return in, err
	}
	return in, instance.Probe(ctx)
}
