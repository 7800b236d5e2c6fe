package scrub

import (
	"context"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/internal/recorder"
)

const (
	rewriteInterval = 10 * time.Second
	rewriteBurst    = 10
	// refreshShare keeps the refresh of the waiting machines' records to one part in so many of the time.
	refreshShare = 200
)

// waitingPlan returns the plan of a candidate, and whether the machine is still one. The cached VM is good for no other conclusion.
func (c *Controller) waitingPlan(in plan.Input) (p plan.Plan, waits bool) {
	candidate, found := c.candidates.Get(in.Machine.Name)
	if !found {
		return p, false
	}
	in.VM, in.Drain, in.Fleet = candidate.VM, candidate.Forecast, c.source.Fleet()
	if p = plan.Decide(in); p.Method != plan.Restart || p.Action == plan.DryRun {
		return p, false
	}
	if failure := candidate.Backoff.Outcome; !failure.IsZero() && (p.Action == plan.Restart || plan.Fleeting(p.Record.Reason)) {
		p = plan.Plan{Action: plan.Report, Record: in.Conclude(failure)}
	}
	return p, true
}

// keepWaiting records why a candidate waits. Reasons that come and go are
// brought up to date slowly, or each restart would rewrite every record twice.
func (c *Controller) keepWaiting(in plan.Input, p plan.Plan) recorder.Result {
	if outdated, fleeting := compare(in.Machine.OwnRecord(), p); outdated && fleeting && !c.rewrites.AllowN(in.Now, 1) {
		c.waiters.AddAfter("", rewriteInterval)
		return recorder.Result{}
	}
	return recorder.Result{Machine: in.Machine, Plan: p}
}

func compare(stored *record.Record, p plan.Plan) (outdated, fleeting bool) {
	if p.Action != plan.Report || stored == nil {
		return p.Action == plan.Report, false
	}
	return stored.Outcome != p.Record.Outcome, plan.Fleeting(stored.Reason) && plan.Fleeting(p.Record.Reason)
}

// RefreshWaiters must be called when something has changed that may hold other machines' restarts back.
func (c *Controller) RefreshWaiters() {
	for range c.candidates.All {
		c.waiters.AddAfter("", c.pollInterval)
		return
	}
}

// refreshWaiters queues the candidates whose reason for waiting has changed.
func (c *Controller) refreshWaiters(context.Context, string) recorder.Result {
	began := c.source.Clock.Now()
	if began.Before(c.nextRefresh) {
		return recorder.RetryAt(c.nextRefresh)
	}
	var result recorder.Result
	rewrites := c.rewrites.TokensAt(began)
	for candidate := range c.candidates.All {
		in, ours := c.input(candidate.Name)
		if !ours {
			continue
		}
		p, waits := c.waitingPlan(in)
		switch outdated, fleeting := compare(in.Machine.OwnRecord(), p); {
		case !waits || outdated && !fleeting:
			c.Queue.Add(candidate.Name)
		case outdated && rewrites >= 1:
			rewrites--
			c.Queue.Add(candidate.Name)
		case outdated:
			result = recorder.RetryAt(began.Add(rewriteInterval))
		}
	}
	c.nextRefresh = began.Add(min(refreshShare*c.source.Clock.Since(began), time.Minute))
	return result
}
