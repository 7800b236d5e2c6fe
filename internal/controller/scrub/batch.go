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
	// A batch that is not full waits in steps of gatherStep, up to gatherSteps, for the machines in the queue.
	gatherStep, gatherSteps = 10 * time.Millisecond, 200
	// A write is read back after as long again as it has been under way, within these bounds.
	minReadBack, maxReadBack = 500 * time.Millisecond, 4 * time.Second
)

// account holds the machines of one set of credentials that wait to be read. A slow account delays only those.
type account struct {
	// due machines go in the next batches.
	due       []*view.Machine
	gathering bool
	inFlight  int
	// written counts the machines that wait to be read back, and open is the group that further ones join.
	written int
	open    *readBack
}

// readBack is a group of written machines, which become due once the last of them may show its write.
type readBack struct {
	machines []*view.Machine
	at       time.Time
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
		c.dispatch(client)
	})
}

// readBackSoon has a busy machine read again, together with the others that were written at about the same time.
func (c *Controller) readBackSoon(client cloud.Client, m *view.Machine, sentAt time.Time) {
	c.update(m, func(s *state) {
		s.stage, s.postponed = scheduled, false
		a, now := c.account(client), c.source.Clock.Now()
		if a.written++; a.open == nil || len(a.open.machines) == batchSize {
			a.open = &readBack{}
			go c.awaitReadBack(client, a, a.open)
		}
		a.open.machines = append(a.open.machines, m)
		if at := now.Add(min(max(now.Sub(sentAt), minReadBack), maxReadBack)); at.After(a.open.at) {
			a.open.at = at
		}
	})
}

func (c *Controller) awaitReadBack(client cloud.Client, a *account, group *readBack) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.source.Clock.Now().Before(group.at) {
		c.sleep(group.at.Sub(c.source.Clock.Now()))
	}
	if a.open == group {
		a.open = nil
	}
	a.due, a.written = append(group.machines, a.due...), a.written-len(group.machines)
	c.dispatch(client)
}

// Reading reports whether any VM is being read.
func (c *Controller) Reading() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.accounts) > 0
}

// sleep, account and dispatch need c.mu. sleep lets go of it meanwhile.
func (c *Controller) sleep(d time.Duration) {
	c.mu.Unlock()
	defer c.mu.Lock()
	c.source.Clock.Sleep(d)
}

func (c *Controller) account(client cloud.Client) *account {
	if c.accounts[client] == nil {
		c.accounts[client] = &account{}
	}
	return c.accounts[client]
}

func (c *Controller) dispatch(client cloud.Client) {
	switch a := c.accounts[client]; {
	case a.inFlight+len(a.due)+a.written == 0:
		delete(c.accounts, client)
	case a.inFlight < minInFlight && len(a.due) > 0 && !a.gathering:
		a.gathering = true
		go func() { c.readBatch(client, c.gather(a)) }()
	}
}

// gather takes the next batch. Machines often become due together, and the first must not go ahead alone.
func (c *Controller) gather(a *account) []*view.Machine {
	c.mu.Lock()
	defer c.mu.Unlock()
	for step := 0; len(a.due) < batchSize && step < gatherSteps && (step == 0 || c.Queue.Len() > 0); step++ {
		c.sleep(gatherStep)
	}
	size := len(a.due)
	if size > batchSize {
		size = min(size/2, batchSize) // leaves no handful over, which would be read one by one
	}
	batch := slices.Clone(a.due[:size])
	a.due, a.inFlight, a.gathering = slices.Delete(a.due, 0, len(batch)), a.inFlight+len(batch), false
	return batch
}

func (c *Controller) done(client cloud.Client) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.accounts[client].inFlight--
	c.dispatch(client)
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
