package controller

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"github.com/userdata-scrubber/userdata-scrubber/internal/drain"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
)

const (
	// admission is the queue's key for choosing the next restart. No Machine can have that name.
	admission = "/admission"
	// patience, in poll intervals, is how long the choice waits for more machines, and a blocked drain for another look.
	patience = 15
)

// line is the state of the choice among the machines that wait for a restart.
type line struct {
	// open is set while a machine may be waiting.
	open bool
	// turn is the machine that may begin now.
	turn string
	// joinedAt is when a machine last joined, and gatheringSince when the choice first waited for more.
	joinedAt, gatheringSince time.Time
	// surveyAt is when blocked drains are worth another look.
	surveyAt time.Time
}

// keepPlace remembers a VM that needs a restart, so that waiting costs no cloud call.
func (c *Controller) keepPlace(in plan.Input, p plan.Plan) {
	c.remember(in.Machine, func(known *memory) {
		if p.Method != plan.Restart || p.Action == plan.Rehearse {
			known.leaveLine()
			return
		}
		if known.vm == nil {
			c.line.open, c.line.joinedAt = true, in.Now
		}
		known.vm = in.VM
	})
	// The plan's ledger is from before the read, and a change since then found no one in line.
	c.reconsider()
}

// reconsider has the choice made again soon. Changes come in bursts, so it is not made at once.
func (c *Controller) reconsider() {
	c.mu.Lock()
	open := c.line.open
	c.mu.Unlock()
	if open {
		c.queue.AddWithOpts(priorityqueue.AddOpts{After: c.options.PollInterval, Priority: new(int(soon))}, admission)
	}
}

func (c *Controller) hasTurn(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.line.turn == name
}

// releaseTurn ends a machine's turn, if the reconcile that is ending had it.
func (c *Controller) releaseTurn(name string) {
	c.mu.Lock()
	had := c.line.turn == name
	if had {
		c.line.turn = ""
	}
	c.mu.Unlock()
	switch {
	case had && c.restarts.Owns(name):
		c.enqueue(admission, soon) // another place may be free
	case had:
		c.reconsider()
	}
}

// admit gives the turn to the machine with the fewest pods to evict. It writes
// nothing: each machine's own reconcile records why it waits.
func (c *Controller) admit(ctx context.Context) (time.Duration, error) {
	ready := slices.DeleteFunc(c.waiting(), func(in plan.Input) bool {
		p := c.refreshRecord(in)
		if blocked(in) {
			in.Drain = nil // the survey below may find otherwise
			p = plan.Decide(in)
		}
		return p.Action != plan.Restart
	})
	if wait, choose := c.timeToChoose(ready); !choose {
		return wait, nil
	}

	nodes := make([]string, len(ready))
	for i, in := range ready {
		nodes[i] = in.Machine.Node
	}
	began := time.Now()
	forecasts, err := drain.Survey(ctx, c.source.Target, nodes)
	if err != nil {
		return 0, err
	}
	// In a large cluster the survey itself sets the pace, but one slow answer must not hold a machine for an hour.
	again := patience * c.options.PollInterval
	again = min(max(again, 50*time.Since(began)), 10*again)
	for i, in := range ready {
		ready[i].Drain = new(forecasts[in.Machine.Node])
		c.remember(in.Machine, func(known *memory) { known.forecast = ready[i].Drain })
		if blocked(in) || blocked(ready[i]) {
			c.refreshRecord(ready[i])
		}
	}
	ready = slices.DeleteFunc(ready, blocked)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.line.surveyAt = time.Now().Add(again)
	if len(ready) > 0 {
		c.line.turn = slices.MinFunc(ready, goesBefore).Machine.Name
		c.enqueue(c.line.turn, soon)
	}
	return again, nil
}

// waiting returns the input of each machine that needs a restart.
func (c *Controller) waiting() []plan.Input {
	c.mu.Lock()
	var names []string
	for name, known := range c.machines {
		if known.vm != nil {
			names = append(names, name)
		}
	}
	c.line.open = len(names) > 0
	c.mu.Unlock()

	inputs := make([]plan.Input, 0, len(names))
	for _, name := range names {
		if m := c.source.Machines.Get(c.source.Key(name)); m != nil && !c.restarts.Owns(name) {
			in := c.source.Input(m, time.Now())
			c.recall(&in)
			inputs = append(inputs, in)
		}
	}
	return inputs
}

// refreshRecord returns a machine's plan, and queues it if its reason for waiting has changed.
func (c *Controller) refreshRecord(in plan.Input) plan.Plan {
	p, stored := plan.Decide(in), in.Machine.OwnRecord()
	if p.Action == plan.Report && (stored == nil || stored.Outcome != p.Record.Outcome) {
		c.enqueue(in.Machine.Name, normal)
	}
	return p
}

func (c *Controller) timeToChoose(ready []plan.Input) (wait time.Duration, choose bool) {
	reading, poll := c.lanes.busy(), c.options.PollInterval
	c.mu.Lock()
	defer c.mu.Unlock()
	now, l := time.Now(), &c.line
	if len(ready) == 0 || l.turn != "" {
		l.gatheringSince = time.Time{}
		return 0, false
	}
	// While VMs are still being read, the best choice may not have joined yet.
	l.gatheringSince = cmp.Or(l.gatheringSince, now)
	if (reading || now.Sub(l.joinedAt) < poll) && now.Sub(l.gatheringSince) < patience*poll {
		return poll, false
	}
	l.gatheringSince = time.Time{}
	if now.Before(l.surveyAt) && !slices.ContainsFunc(ready, func(in plan.Input) bool { return !blocked(in) }) {
		return l.surveyAt.Sub(now), false
	}
	return 0, true
}

func blocked(in plan.Input) bool { return in.Drain != nil && in.Drain.Blocker != "" }

// goesBefore lets the others go ahead of a machine whose drain has timed out.
func goesBefore(a, b plan.Input) int {
	timeouts := func(in plan.Input) int {
		if stored := in.Machine.OwnRecord(); stored != nil {
			return stored.DrainFailures
		}
		return 0
	}
	return cmp.Or(cmp.Compare(timeouts(a), timeouts(b)), cmp.Compare(a.Drain.Pods, b.Drain.Pods), strings.Compare(a.Machine.Name, b.Machine.Name))
}
