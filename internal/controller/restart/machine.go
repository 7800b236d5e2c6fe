package restart

import (
	"time"

	mcm "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// sighting is what the watch has shown of the Machine. MCM can fail and delete one between two passes.
type sighting struct {
	last   *view.Machine
	failed bool
	// missed is set if the Machine was already going when this process took over.
	missed bool
}

// Observe must be told of each new view of a Machine.
func (r *Runner) Observe(m *view.Machine) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.cycles[m.Name]; c != nil && m.ProviderID == c.Instance {
		c.seen.last = m
		c.seen.failed = c.seen.failed || m.Phase == mcm.MachineFailed
	}
}

func (c *cycle) sighting() sighting {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.seen
}

// deleting reports whether MCM is removing the Machine, and so its VM and Node.
func (s sighting) deleting() bool { return s.last != nil && s.last.Deleting }

// followMachine ends or fails the restart if the Machine has failed or is going.
func (c *cycle) followMachine() {
	if c.Step == record.Undo {
		return
	}
	m, seen := c.machine(), c.sighting()
	failed := seen.failed || m != nil && m.Phase == mcm.MachineFailed
	if failed && c.maybeStopped {
		c.NodeLost = true
		c.fail("MCM declared the Machine failed")
	}
	if m != nil && !seen.deleting() {
		return
	}
	c.giveUp(abandoned("the Machine is being deleted"))
	if c.maybeStopped && !c.scaledDown(seen.last) {
		// A deletion that we saw coming in good time is no sign that the node could not return.
		c.NodeLost = c.NodeLost || seen.missed || time.Since(c.StopAt) > seen.last.HealthTimeout
		c.fail("the Machine was deleted before its node was back")
	}
	// A Machine that vanished without a deletion timestamp, as in a migration, leaves a VM that must still run.
	if seen.deleting() || !c.powerPending() {
		c.Step = record.Undo
	}
}

// scaledDown reports whether the Machine's removal was asked for, whatever its health.
func (c *cycle) scaledDown(m *view.Machine) bool {
	if m == nil {
		return false
	}
	in := c.Source.Input(m, time.Now())
	if in.Deployment == nil {
		return in.DeletionMark() != "" || c.Replicas > 0
	}
	return in.DeletionMark() != "" || in.Deployment.Replicas < c.Replicas || in.Deployment.Class != "" && in.Deployment.Class != m.Class
}
