package controller

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

// priority orders the queue.
type priority int

const (
	normal priority = iota
	// soon is for work that has begun.
	soon
	// urgent is for restarts.
	urgent
)

func (c *Controller) enqueue(name string, p priority) {
	c.queue.AddWithOpts(priorityqueue.AddOpts{Priority: new(int(p))}, name)
}

// watch starts the caches. It runs only in the leader, whose first lists are
// therefore later than anything that the one before it wrote.
func (c *Controller) watch(ctx context.Context, queue workqueue.TypedRateLimitingInterface[string]) error {
	c.lifetime, c.queue = ctx, queue.(priorityqueue.PriorityQueue[string])
	s := c.source
	s.Machines.OnChange, s.Machines.OnSync = c.machineChanged, c.resync
	s.Classes.OnChange, s.Classes.OnSync = c.classChanged, c.resync
	s.Deployments.OnChange, s.Deployments.OnSync = c.deploymentChanged, c.resync
	s.Secrets.OnChange, s.Secrets.OnSync = c.secretChanged, c.resync
	s.Ledgers.OnChange, s.Ledgers.OnSync = c.ledgerChanged, c.resync
	s.Nodes.OnChange, s.Nodes.OnSync = c.nodeChanged, c.nodesListed
	go c.informers.Machines.Run(ctx, &s.Machines)
	go c.informers.Classes.Run(ctx, &s.Classes)
	go c.informers.Deployments.Run(ctx, &s.Deployments)
	go c.informers.Secrets.Run(ctx, &s.Secrets)
	go c.informers.Ledgers.Run(ctx, &s.Ledgers)
	go c.informers.Nodes.Run(ctx, &s.Nodes)
	return nil
}

// controlSynced reports whether a policy can be trusted. It leaves the target out, since a stopped VM cannot wait for it.
func (c *Controller) controlSynced() bool {
	s := c.source
	return s.Machines.Synced() && s.Classes.Synced() && s.Deployments.Synced() && s.Secrets.Synced() && s.Ledgers.Synced()
}

func (c *Controller) resync() {
	if !c.controlSynced() {
		return
	}
	c.ledgerChanged(nil, c.source.Ledgers.Get(c.source.Key(ledger.Name)))
	for _, m := range c.source.Machines.All() {
		if m.OwnRecord().UnderWay() {
			c.enqueue(m.Name, urgent)
		} else if c.source.Nodes.Synced() {
			c.enqueue(m.Name, normal)
		}
	}
}

// nodesListed starts every settle time anew, since a taint may have come and gone unseen.
func (c *Controller) nodesListed() {
	c.mu.Lock()
	for _, m := range c.machines {
		m.bootstrappedAt = time.Time{}
	}
	c.mu.Unlock()
	c.resync()
}

// touch queues a machine, unless resync is still to queue them all.
func (c *Controller) touch(name string) {
	if c.source.Nodes.Synced() && c.controlSynced() {
		c.enqueue(name, normal)
	}
}

func (c *Controller) touchWhere(affected func(*view.Machine) bool) {
	for _, m := range c.source.Machines.All() {
		if affected(m) {
			c.touch(m.Name)
		}
	}
}

func (c *Controller) machineChanged(before, after *view.Machine) {
	name := cmp.Or(after, before).Name
	if after != nil {
		c.restarts.Observe(after)
	}
	c.mu.Lock()
	if before != nil {
		c.byNode[before.Node] = slices.DeleteFunc(c.byNode[before.Node], func(n string) bool { return n == name })
		if len(c.byNode[before.Node]) == 0 {
			delete(c.byNode, before.Node)
		}
	}
	if after != nil {
		c.byNode[after.Node] = append(c.byNode[after.Node], name)
	}
	// A break is noted here, because it may be over before its turn in the queue.
	switch known := c.machines[name]; {
	case known == nil || before == nil:
	case after == nil || after.ProviderID != before.ProviderID || after.UID != before.UID:
		delete(c.machines, name)
	case after.Phase != before.Phase || after.Node != before.Node:
		known.bootstrappedAt = time.Time{}
	}
	c.fleet = nil
	c.mu.Unlock()
	c.touch(name)
	c.reconsider()
}

func (c *Controller) nodeChanged(before, after *view.Node) {
	broken := after == nil || before == nil || after.BootID != before.BootID || after.ProviderID != before.ProviderID ||
		!after.HasAgentAnnotation || !c.source.Settings.Gate.Up(after)
	c.mu.Lock()
	names := slices.Clone(c.byNode[cmp.Or(after, before).Name])
	for _, name := range names {
		if known := c.machines[name]; known != nil && broken {
			known.bootstrappedAt = time.Time{}
		}
	}
	c.fleet = nil
	c.mu.Unlock()
	for _, name := range names {
		c.touch(name)
	}
	c.reconsider()
}

func (c *Controller) classChanged(before, after *view.Class) {
	name := cmp.Or(after, before).Name
	c.touchWhere(func(m *view.Machine) bool { return m.Class == name })
}

func (c *Controller) deploymentChanged(before, after *view.Deployment) {
	if name := cmp.Or(after, before).Name; before == nil || after == nil || !slices.Equal(before.Settings, after.Settings) {
		c.touchWhere(func(m *view.Machine) bool { return m.Deployment == name })
	}
	c.reconsider()
}

func (c *Controller) secretChanged(before, after *provider.SecretVersion) {
	key := cmp.Or(after, before).NamespacedName
	for _, class := range c.source.Classes.All() {
		if slices.Contains(class.Secrets, key) {
			c.classChanged(class, class)
		}
	}
}

func (c *Controller) ledgerChanged(before, after *provider.StoredLedger) {
	was, is := ledgerOf(before), ledgerOf(after)
	for name := range is.Restarts {
		if _, known := was.Restarts[name]; !known {
			c.enqueue(name, urgent)
		}
	}
	for name := range was.Halts {
		if _, still := is.Halts[name]; !still {
			c.touch(name)
		}
	}
	c.reconsider()
}

func ledgerOf(stored *provider.StoredLedger) *ledger.Ledger {
	if stored == nil || stored.Ledger == nil {
		return &ledger.Ledger{}
	}
	return stored.Ledger
}

func (c *Controller) currentFleet() *plan.Fleet {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fleet == nil {
		c.fleet = c.source.Fleet()
	}
	return c.fleet
}
