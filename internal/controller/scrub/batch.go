package scrub

import (
	"context"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/recorder"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

const (
	batchSize = 100
	// The next batch begins when fewer than minInFlight machines are left of the earlier ones.
	minInFlight = 8
	// tick is how often an account with work looks for a batch. Machines often become due together, so a
	// batch that is not full also waits, for up to gatherTicks, while the queue holds further ones.
	tick, gatherTicks = 20 * time.Millisecond, 100
	// A write is read back after as long again as it has been under way, within these bounds.
	minReadBack, maxReadBack = 500 * time.Millisecond, 4 * time.Second
)

// account holds the machines of one set of credentials that wait to be read. A slow account delays only those.
type account struct {
	// due machines go in the next batches. Written ones join them in groups, once the whole group is ready.
	due              []*view.Machine
	written          []readBack
	inFlight, waited int
}

type readBack struct {
	machine *view.Machine
	readyAt time.Time
}

// schedule has a machine's VM read.
func (c *Controller) schedule(client cloud.Client, m *view.Machine) {
	c.update(m, func(s *state) {
		if s.stage != idle {
			s.postponed = s.stage == busy
			return
		}
		s.stage = scheduled
		a := c.account(client)
		if s.change != nil {
			a.due = slices.Insert(a.due, 0, m) // work that has begun goes first
		} else {
			a.due = append(a.due, m)
		}
	})
}

// readBackSoon has a busy machine read again, together with the others that were written at about the same time.
func (c *Controller) readBackSoon(client cloud.Client, m *view.Machine, sentAt time.Time) {
	c.update(m, func(s *state) {
		s.stage, s.postponed = scheduled, false
		a, now := c.account(client), c.source.Clock.Now()
		a.written = append(a.written, readBack{m, now.Add(min(max(now.Sub(sentAt), minReadBack), maxReadBack))})
	})
}

// Reading reports whether any VM is being read.
func (c *Controller) Reading() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.accounts) > 0
}

// account needs c.mu.
func (c *Controller) account(client cloud.Client) *account {
	if c.accounts[client] == nil {
		c.accounts[client] = &account{}
		go func() {
			for more := true; more; more = c.dispatch(client) {
				c.source.Clock.Sleep(tick)
			}
		}()
	}
	return c.accounts[client]
}

// dispatch begins a batch if it is time for one. It drops an account that has no more work, and then returns false.
func (c *Controller) dispatch(client cloud.Client) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	a, now := c.accounts[client], c.source.Clock.Now()
	if group := a.written[:min(len(a.written), batchSize)]; !slices.ContainsFunc(group, func(r readBack) bool { return r.readyAt.After(now) }) {
		for _, r := range group {
			a.due = slices.Insert(a.due, 0, r.machine)
		}
		a.written = slices.Delete(a.written, 0, len(group))
	}
	switch size := len(a.due); {
	case a.inFlight+size+len(a.written) == 0:
		delete(c.accounts, client)
		return false
	case a.inFlight >= minInFlight || size == 0:
	case size < batchSize && c.Queue.Len() > 0 && a.waited < gatherTicks:
		a.waited++
	default:
		if size > batchSize {
			size = min(size/2, batchSize) // leaves no handful over, which would be read one by one
		}
		go c.readBatch(client, slices.Clone(a.due[:size]))
		a.due, a.inFlight, a.waited = slices.Delete(a.due, 0, size), a.inFlight+size, 0
	}
	return true
}

func (c *Controller) done(client cloud.Client) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.accounts[client].inFlight--
}

// job is a machine on its way through a batch.
type job struct {
	// machine is as it was when the batch began.
	machine    *view.Machine
	connection *provider.Connection
}

func (c *Controller) readBatch(client cloud.Client, batch []*view.Machine) {
	var jobs []job
	var refs []cloud.Ref
	for _, m := range batch {
		if j, due := c.begin(client, m); due {
			jobs, refs = append(jobs, j), append(refs, provider.Ref(j.machine, j.connection.Class))
		} else {
			c.release(m)
			c.Queue.Add(m.Name)
			c.done(client)
		}
	}
	client.ReadBatch(c.lifetime, refs, func(i int, instance cloud.Instance, err error) {
		defer c.done(client)
		ctx, cancel := context.WithTimeout(c.contextFor(jobs[i].machine), recorder.ReconcileTimeout)
		defer cancel()
		if result, ended := c.act(ctx, jobs[i], instance, err); ended {
			c.finish(ctx, jobs[i].machine, result)
		}
	})
}

// begin makes a machine busy, and reports whether it is still to be read with these credentials.
func (c *Controller) begin(client cloud.Client, scheduled *view.Machine) (j job, due bool) {
	c.update(scheduled, func(s *state) { s.stage = busy })
	in, ours := c.current(scheduled)
	if !ours || plan.Decide(in).Action != plan.Read {
		return j, false
	}
	connection, err := c.source.Connect(c.lifetime, c.source.Class(in.Machine))
	return job{in.Machine, connection}, err == nil && connection.Client == client
}

// current is input for a machine that must still be the same one, with the same VM.
func (c *Controller) current(m *view.Machine) (plan.Input, bool) {
	in, ours := c.input(m.Name)
	return in, ours && in.Machine.UID == m.UID && in.Machine.ProviderID == m.ProviderID
}

func (c *Controller) finish(ctx context.Context, m *view.Machine, result recorder.Result) {
	c.Queue.Finish(ctx, m.Name, result)
	c.release(m)
}

func (c *Controller) contextFor(m *view.Machine) context.Context {
	return log.IntoContext(c.lifetime, log.FromContext(c.lifetime).WithValues("machine", m.Name))
}
