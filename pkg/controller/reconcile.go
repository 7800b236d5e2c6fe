package controller

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

const (
	// reconcileTimeout frees a worker from an API server that does not answer.
	reconcileTimeout = 2 * time.Minute
	// recheckAfter is for skips whose cause is in the cloud, where no watch shows that it has gone.
	recheckAfter = time.Hour
	// quietFailures is how many passing errors in a row are not worth a record.
	quietFailures = 2
	atOnce        = time.Nanosecond
)

// Reconcile takes the named Machine one step further. It never waits for an operation.
func (c *Controller) Reconcile(ctx context.Context, name string) (reconcile.Result, error) {
	if !c.controlSynced() {
		return reconcile.Result{}, nil
	}
	defer c.lanes.leave(name)
	if c.restarts.Owns(name) {
		c.releaseTurn(name)
		if c.restarts.Advance(ctx, name) {
			return reconcile.Result{RequeueAfter: atOnce, Priority: new(int(normal))}, nil
		}
		return reconcile.Result{RequeueAfter: c.options.PollInterval, Priority: new(int(urgent))}, nil
	}
	if !c.source.Nodes.Synced() {
		return reconcile.Result{}, nil
	}

	bounded, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	var again time.Duration
	var err error
	if name == admission {
		again, err = c.admit(bounded)
	} else {
		again, err = c.scrub(bounded, name)
		if !c.lanes.isParked(name) {
			c.releaseTurn(name)
		}
	}
	switch {
	case ctx.Err() != nil:
		return reconcile.Result{}, nil
	case errors.Is(err, errStale):
		return reconcile.Result{RequeueAfter: 50 * time.Millisecond}, nil
	case err != nil:
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: again}, nil
}

// scrub returns when to look again, or zero to wait for a change.
func (c *Controller) scrub(ctx context.Context, name string) (time.Duration, error) {
	m := c.source.Machines.Get(c.source.Key(name))
	if m == nil {
		return 0, nil
	}
	if m.RecordError != nil {
		log.FromContext(ctx).Error(m.RecordError, "Leaving the Machine alone, since its record cannot be read")
		return 0, nil
	}
	in := c.source.Input(m, time.Now())
	if stored, err := c.restarts.Tidy(ctx, in); stored || err != nil {
		return atOnce, err
	}
	// A write while MCM creates the VM could cost it a conflict, and a deletion needs no comment.
	if m.Deleting || m.Phase == "" && m.ProviderID == "" {
		c.remember(m, (*memory).leaveLine)
		return 0, nil
	}
	known := c.recall(&in)
	if known.change.running {
		return 0, nil
	}
	if known.change.err != nil {
		c.remember(m, func(known *memory) { known.change.err = nil })
		return c.trouble(ctx, in, known.change.err)
	}

	p := plan.Decide(in)
	if in.VM != nil && (p.Method != plan.Restart || p.Action == plan.Rehearse) {
		// The remembered VM is good for waiting in line, and for no other conclusion.
		c.remember(m, (*memory).leaveLine)
		in.VM = nil
		p = plan.Decide(in)
	}
	if p.Action == plan.Read || p.Action == plan.Restart && c.hasTurn(name) {
		return c.visit(ctx, in)
	}
	return c.conclude(ctx, in, p)
}

// conclude carries out a plan that needs nothing of the cloud.
func (c *Controller) conclude(ctx context.Context, in plan.Input, p plan.Plan) (time.Duration, error) {
	var err error
	switch p.Action {
	case plan.Forget:
		err = c.erase(ctx, in.Machine)
	case plan.Report, plan.Rehearse:
		err = c.store(ctx, in.Machine, p.Record)
	case plan.Restart:
		c.reconsider()
	}
	if err != nil {
		return 0, err
	}
	c.remember(in.Machine, func(known *memory) {
		if p.Action == plan.Report && p.Record.Basis != "" {
			known.change, known.failures, known.recheckAt = change{}, 0, time.Time{}
		}
		switch p.Record.Reason {
		case record.StopProtected, record.MayNotStart, record.NoGuestAgent:
			if known.recheckAt.IsZero() {
				known.recheckAt = in.Now.Add(recheckAfter)
			}
			p.RetryAt = known.recheckAt
		case record.VMNotRunning:
			p.RetryAt = in.Now.Add(30 * c.options.PollInterval)
		}
	})
	if p.RetryAt.IsZero() {
		return 0, nil
	}
	return max(time.Until(p.RetryAt), atOnce), nil
}

// trouble records an error of the cloud, and backs off.
func (c *Controller) trouble(ctx context.Context, in plan.Input, cause error) (time.Duration, error) {
	if ctx.Err() != nil {
		return 0, ctx.Err()
	}
	return c.backOff(ctx, in, provider.Trouble(cause), cloud.RetryAfter(cause))
}

func (c *Controller) backOff(ctx context.Context, in plan.Input, outcome record.Outcome, atLeast time.Duration) (time.Duration, error) {
	failures := c.remember(in.Machine, func(known *memory) {
		known.leaveLine()
		known.failures++
	}).failures
	first, longest := 5*time.Second, 10*time.Minute
	if outcome.State == record.Waiting {
		first, longest = 200*time.Millisecond, time.Minute
	}
	wait := max(atLeast, min(first<<min(failures-1, 10), longest))
	wait += rand.N(wait / 8) // so that a pool does not come back all at once
	if outcome.State == record.Waiting && failures <= quietFailures && atLeast < longest {
		log.FromContext(ctx).V(1).Info("Trying again", "after", wait, "cause", outcome.Message)
		return wait, nil
	}
	return wait, c.store(ctx, in.Machine, in.Conclude(outcome))
}
