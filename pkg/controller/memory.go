package controller

import (
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/drain"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
)

// memory is what this process knows of a machine beyond its record. Losing it costs only time and calls.
type memory struct {
	// bootstrappedAt is since when the gate has held. dueSince keeps it through a restart, for the metric.
	bootstrappedAt, dueSince time.Time
	// vm and forecast are kept while the machine waits for a restart.
	vm       *plan.Observation
	forecast *drain.Forecast
	change   change
	// failures counts the errors in a row.
	failures int
	// recheckAt is when a skipped VM is read again.
	recheckAt time.Time
}

// change is a live write or wipe that is not yet in the record.
type change struct {
	running bool
	// err is how the operation failed, until that has been handled.
	err error
	// wrote is the digest of what a write may have put in place; accepted is set if the cloud said that it did.
	wrote    *string
	accepted bool
	// rereads counts the reads that did not show an accepted write.
	rereads int
	wiped   bool
}

// remember edits a machine's memory, and returns a copy.
func (c *Controller) remember(m *view.Machine, edit func(*memory)) memory {
	c.mu.Lock()
	defer c.mu.Unlock()
	known := c.machines[m.Name]
	// What is learnt about a Machine that has just gone must not be kept, nor pass to its namesake.
	if now := c.source.Machines.Get(m.NamespacedName); now == nil || now.UID != m.UID || now.ProviderID != m.ProviderID {
		known = &memory{}
	} else if known == nil {
		known = &memory{}
		c.machines[m.Name] = known
	}
	edit(known)
	return *known
}

// recall completes the input from memory, and starts or breaks the settle time.
func (c *Controller) recall(in *plan.Input) memory {
	known := c.remember(in.Machine, func(known *memory) {
		// Read under the lock, so that a break is either seen here or noted after this.
		if node := c.source.Node(in.Machine.Node); node != in.Node {
			in.Pair = c.source.Pair(in.Machine, node)
		}
		if !in.Gate.Unmet(in.Pair).IsZero() {
			known.bootstrappedAt = time.Time{}
		} else if known.bootstrappedAt.IsZero() {
			known.bootstrappedAt = in.Now
		}
	})
	in.BootstrappedAt, in.VM, in.Drain = known.bootstrappedAt, known.vm, known.forecast
	in.Wiped = known.change.wiped
	in.Wrote = known.change.wrote != nil && *known.change.wrote == plan.Digest([]byte(in.Policy.Replacement))
	in.Recheck = !known.recheckAt.IsZero() && !known.recheckAt.After(in.Now)
	if in.VM != nil {
		in.Fleet = c.currentFleet()
	}
	return known
}

func (m *memory) leaveLine() { m.vm, m.forecast = nil, nil }
