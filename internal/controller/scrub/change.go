package scrub

import (
	"cmp"
	"context"
	"reflect"
	"time"

	"k8s.io/utils/ptr"

	"github.com/userdata-scrubber/userdata-scrubber/internal/controller/admission"
	"github.com/userdata-scrubber/userdata-scrubber/internal/drain"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/internal/recorder"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	// operationTimeout is a little more than the slowest cloud allows a command.
	operationTimeout = 95 * time.Minute
	// showTime is how long a write may take to show in lists, before its operation is asked about.
	showTime = 10 * time.Second
	// maxRereads is how often a write that has ended may fail to show before that is a failure.
	maxRereads = 4
)

// change is a live write or wipe that is not yet in the record. One is replaced, never edited.
type change struct {
	// digest is that of what a write may have put in place, and accepted is set if the cloud said that it would.
	digest   *string
	accepted bool
	// operation is the write's, until it has been asked about. sentAt is when it began.
	operation cloud.Operation
	sentAt    time.Time
	rereads   int
	wiped     bool
	// earlierScrub is the time of the record's scrub before. Another time shows that the record has the change.
	earlierScrub time.Time
}

// act does what the plan says about a VM that was just read. Unless it has ended, the machine stays on its way.
func (c *Controller) act(ctx context.Context, j job, instance cloud.Instance, err error) (result recorder.Result, ended bool) {
	in, ours := c.current(j.machine)
	if !ours || in.Machine.Class != j.machine.Class {
		return recorder.Result{Err: recorder.ErrStale}, true
	}
	if err == nil {
		in.VM, err = j.connection.Observe(ctx, in, instance)
	}
	if err != nil {
		return c.fail(in, err), true
	}
	if in.VM.NeedsRestart {
		in.Fleet = c.source.Fleet()
	}
	p := plan.Decide(in)
	switch last := c.stateOf(in.Machine).change; {
	case p.Method == plan.Write && p.Action != plan.DryRun && in.Wrote && last != nil && last.accepted:
		// A write that was sent is followed to its end, in a pause too.
		return c.followWrite(j, in, *last, instance.VM().Listed)
	case p.Action == plan.DryRun:
		if err := instance.Probe(ctx); err != nil {
			return c.fail(in, err), true
		}
		if p.Method == plan.Restart {
			reader := drain.NewReader(ctx, c.source.Target, true)
			if in.Drain = reader.Forecast(plan.DrainOf(in)); reader.Err != nil {
				return c.fail(in, reader.Err), true
			}
			p = plan.Decide(in)
		}
	case p.Method == plan.Restart:
		c.nominate(in)
		return c.keepWaiting(in, p), true
	case p.Action == plan.Wipe && in.NodeWipe:
		c.update(in.Machine, func(s *state) { s.toWipe, s.backoff, s.postponed = in.VM, recorder.Backoff{}, true; s.noteDue(in) })
		return result, true
	case p.Action == plan.Write || p.Action == plan.Wipe:
		return c.changeLive(ctx, j, in, p, instance.VM())
	}
	return c.conclude(in, p), true
}

// nominate makes the machine a candidate for a restart, unless its gate has broken during the read.
func (c *Controller) nominate(in plan.Input) {
	candidate := admission.Candidate{Name: in.Machine.Name, VM: in.VM}
	if stored := in.Machine.OwnRecord(); stored != nil {
		candidate.DrainFailures = stored.DrainFailures
	}
	c.update(in.Machine, func(s *state) {
		if s.bootstrappedAt.Equal(in.BootstrappedAt) {
			s.backoff, s.recheckAt = recorder.Backoff{}, time.Time{}
			s.noteDue(in)
			c.candidates.Add(candidate)
		}
	})
	c.RefreshWaiters() // the plan's ledger is from before, and a change since then found no candidate
}

func (s *state) noteDue(in plan.Input) {
	if stored := in.Machine.OwnRecord(); stored == nil || stored.Scrub == nil {
		s.dueSince = in.BootstrappedAt
	}
}

// changeLive begins a write or a wipe. A later read confirms the result.
func (c *Controller) changeLive(ctx context.Context, j job, in plan.Input, p plan.Plan, vm cloud.VM) (result recorder.Result, ended bool) {
	last := ptr.Deref(c.stateOf(in.Machine).change, change{})
	in, unmet, err := c.lastCheck(ctx, in, p)
	switch {
	case err != nil:
		return c.fail(in, err), true
	case !unmet.IsZero():
		return recorder.Result{Machine: in.Machine, Plan: plan.Plan{Action: plan.Report, Record: in.Conclude(unmet), RetryAt: in.Now.Add(time.Second)}}, true
	}

	next := change{digest: last.digest, wiped: last.wiped, sentAt: c.source.Clock.Now(), earlierScrub: scrubTime(in.Machine)}
	switch {
	case p.Action == plan.Write && vm.Writer != nil:
		if next.operation, err = vm.Writer.Write(ctx, p.Values); err == nil || cloud.KindOf(err) == cloud.Transient {
			next.digest, next.accepted = new(in.Policy.Digest()), err == nil
		}
	case p.Action == plan.Wipe && vm.Wiper != nil:
		next.operation, err = vm.Wiper.Wipe(ctx)
	default:
		err = cloud.Errorf(cloud.Refused, "the driver for %s offers no way to do that while the VM runs", vm.Provider)
	}
	c.update(in.Machine, func(s *state) { s.change = &next; s.noteDue(in) })
	switch {
	case err != nil:
		return c.fail(in, err), true
	case p.Action == plan.Write:
		return c.followWrite(j, in, next, vm.Listed)
	}
	go c.await(j, next, true)
	return result, false
}

// lastCheck comes before a change that cannot be undone, since the read of the VM may have queued for a while.
// It returns the input as it is after any record that it has stored, and a condition of the gate that no longer holds.
func (c *Controller) lastCheck(ctx context.Context, in plan.Input, p plan.Plan) (plan.Input, record.Outcome, error) {
	m := in.Machine
	if intent, needed := in.Intent(p); needed {
		if err := c.recorder.Store(ctx, m, intent); err != nil {
			return in, record.Outcome{}, err
		}
		in.Machine = cmp.Or(c.source.Machines.Get(m.NamespacedName), m)
	}
	if err := c.source.Confirm(ctx, m); err != nil {
		return in, record.Outcome{}, err
	}
	node, err := c.source.CurrentNode(ctx, m.Node)
	if err != nil {
		return in, record.Outcome{}, err
	}
	if gate := in.Gate.Check(c.source.Pair(m, node)); gate.Result != record.Pass {
		c.Unsettle(m.Name)
		return in, gate.Outcome, nil
	}
	now, ours := c.current(m)
	if now.VM = in.VM; !ours || !now.BootstrappedAt.Equal(in.BootstrappedAt) || !reflect.DeepEqual(now.Policy, in.Policy) || plan.Decide(now).Action != p.Action {
		return in, record.Outcome{}, recorder.ErrStale
	}
	return in, record.Outcome{}, nil
}

// followWrite keeps an accepted write that does not show from being sent again and again.
func (c *Controller) followWrite(j job, in plan.Input, write change, listed bool) (result recorder.Result, ended bool) {
	switch {
	case write.operation != nil && listed && c.source.Clock.Since(write.sentAt) < showTime:
		c.readBackSoon(j.connection.Client, in.Machine, write.sentAt)
		return result, false
	case write.operation != nil:
		go c.await(j, write, false)
		return result, false
	}
	write.rereads++
	write.accepted = write.rereads <= maxRereads
	c.update(in.Machine, func(s *state) { s.change = &write })
	if write.accepted {
		return recorder.RetryAt(in.Now.Add(100 * time.Millisecond << write.rereads)), true
	}
	return c.fail(in, cloud.Errorf(cloud.NotConfirmed, "The cloud accepted the write, but does not show it")), true
}

// await waits for an operation outside any batch, and then has the machine read again.
func (c *Controller) await(j job, sent change, wiping bool) {
	ctx, cancel := context.WithTimeout(c.contextFor(j.machine), operationTimeout)
	defer cancel()
	err := sent.operation.Wait(ctx)
	switch sent.operation, sent.accepted = nil, sent.accepted && err == nil; {
	case wiping:
		sent.wiped = err == nil
	case err != nil && cloud.KindOf(err) != cloud.Transient:
		sent.digest = nil
	}
	c.update(j.machine, func(s *state) { s.change, s.postponed = &sent, s.postponed || err == nil })
	var result recorder.Result
	if in, ours := c.current(j.machine); ours && err != nil && in.Policy.OptedIn() {
		result = c.fail(in, err)
	}
	c.finish(ctx, j.machine, result)
}
