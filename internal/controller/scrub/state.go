package scrub

import (
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/internal/recorder"
)

// state is what this process knows of a machine beyond its record. Losing it costs only time and calls.
type state struct {
	// bootstrappedAt is since when the gate has held. dueSince keeps it until the first scrub, for the metric.
	bootstrappedAt, dueSince time.Time
	// recheckAt is when the VM of a final record is read again.
	recheckAt time.Time
	backoff   recorder.Backoff
	change    *change
	// toWipe is the VM of a machine whose node wipe is due, so that the wait costs no cloud call.
	toWipe *plan.Observation
	stage  stage
	// postponed is set if a reconcile came while the machine was busy.
	postponed bool
}

// stage says how far a machine is on its way to the cloud.
type stage uint8

const (
	idle stage = iota
	// scheduled machines wait in their account for a batch.
	scheduled
	// busy ones are being read or changed. A reconcile leaves them alone.
	busy
)

// stateOf returns a copy of a machine's state.
func (c *Controller) stateOf(m *view.Machine) state { return c.update(m, func(*state) {}) }

// update edits a machine's state, and returns a copy.
func (c *Controller) update(m *view.Machine, edit func(*state)) state {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.machines[m.Name]
	// What is learnt about a Machine that has just gone must not be kept, nor pass to its namesake.
	if now := c.source.Machines.Get(m.NamespacedName); now == nil || now.UID != m.UID || now.ProviderID != m.ProviderID {
		s = &state{}
	} else if s == nil {
		s = &state{}
		c.machines[m.Name] = s
	}
	edit(s)
	return *s
}

// recall completes the input from the state, and starts or breaks the settle time.
func (c *Controller) recall(in *plan.Input) {
	c.update(in.Machine, func(s *state) {
		// Read under the lock, so that a break is either seen here or noted after this.
		if node := c.source.Node(in.Machine.Node); node != in.Node {
			in.Pair = c.source.Pair(in.Machine, node)
		}
		if in.Gate.Check(in.Pair).Result != record.Pass {
			s.bootstrappedAt = time.Time{}
		} else if s.bootstrappedAt.IsZero() {
			s.bootstrappedAt = in.Now
		}
		in.BootstrappedAt, in.Recheck = s.bootstrappedAt, !s.recheckAt.IsZero() && !s.recheckAt.After(in.Now)
		if s.change != nil && !s.change.earlierScrub.Equal(scrubTime(in.Machine)) {
			s.change = nil
		}
		if s.change != nil {
			in.Wiped, in.Wrote = s.change.wiped, s.change.digest != nil && *s.change.digest == in.Policy.Digest()
		}
	})
}

func scrubTime(m *view.Machine) time.Time {
	if stored := m.OwnRecord(); stored != nil && stored.Scrub != nil {
		return stored.Scrub.Time
	}
	return time.Time{}
}

// postpone reports whether the machine is busy, and if so has it reconciled afterwards.
func (c *Controller) postpone(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.machines[name]
	if s != nil && s.stage == busy {
		s.postponed = true
	}
	return s != nil && s.stage == busy
}

// release ends a machine's busy stage.
func (c *Controller) release(m *view.Machine) {
	c.update(m, func(s *state) {
		if s.postponed {
			c.Queue.Add(m.Name)
		}
		s.stage, s.postponed = idle, false
	})
}

// Unsettle starts a machine's settle time anew. It is for a break of the gate, which may be over before the machine is reconciled.
func (c *Controller) Unsettle(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.machines[name]; s != nil {
		s.bootstrappedAt = time.Time{}
	}
	c.candidates.Remove(name)
}

// Forget drops what is known of a Machine that is gone, or has another VM.
func (c *Controller) Forget(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.machines, name)
	c.candidates.Remove(name)
}

// Retry queues a machine whose class or Secrets have changed, which may have mended what failed.
func (c *Controller) Retry(name string) {
	if candidate, found := c.candidates.Get(name); found && candidate.Backoff.Failures > 0 {
		c.candidates.Remove(name)
	}
	c.Queue.Add(name)
}
