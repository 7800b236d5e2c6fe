package controller

import (
	"context"
	"reflect"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	// operationTimeout is a little more than Azure allows a command.
	operationTimeout = 95 * time.Minute
	// maxRereads is how often an accepted write may fail to show before that is a failure.
	maxRereads = 4
)

// visit reads the VM, and acts on what it finds.
func (c *Controller) visit(ctx context.Context, in plan.Input) (time.Duration, error) {
	m := in.Machine
	connection, err := c.source.Connect(ctx, c.source.Class(m))
	if err != nil {
		return c.trouble(ctx, in, err)
	}
	hasTurn := c.hasTurn(m.Name)
	if !c.lanes.enter(connection.Provider()+"/"+connection.Client.Account(), m.Name, hasTurn || in.Wrote || in.Wiped) {
		return 0, nil
	}
	instance, vm, err := connection.Examine(ctx, in)
	if err != nil {
		return c.trouble(ctx, in, err)
	}
	if in.VM, in.Now = vm, time.Now(); vm.NeedsRestart {
		in.Fleet = c.currentFleet()
	}
	p := plan.Decide(in)
	c.keepPlace(in, p)

	restarting := p.Action == plan.Restart && hasTurn
	if restarting || p.Action == plan.Rehearse {
		if err := instance.Probe(ctx); err != nil {
			return c.trouble(ctx, in, err)
		}
	}
	switch {
	case restarting:
		admitted, err := c.restarts.Begin(ctx, in)
		if admitted {
			c.remember(m, func(known *memory) { *known = memory{dueSince: in.BootstrappedAt} })
		}
		return atOnce, err
	case p.Action == plan.Write || p.Action == plan.Wipe:
		return c.changeLive(ctx, in, p, instance)
	}
	return c.conclude(ctx, in, p)
}

// changeLive begins a write or a wipe. A later reconcile reads the result back.
func (c *Controller) changeLive(ctx context.Context, in plan.Input, p plan.Plan, instance cloud.Instance) (time.Duration, error) {
	m := in.Machine
	if p.Action == plan.Write && in.Wrote {
		if wait, unconfirmed, err := c.awaitConfirmation(ctx, in); unconfirmed {
			return wait, err
		}
	}
	// The change cannot be undone, and the read of the VM may have queued for a while.
	node, err := c.source.FreshNode(ctx, m.Node)
	if err != nil {
		return 0, err
	}
	if unmet := in.Gate.Unmet(c.source.PairWith(m, node)); !unmet.IsZero() {
		c.remember(m, func(known *memory) { known.bootstrappedAt = time.Time{} })
		return time.Second, c.store(ctx, m, in.Conclude(unmet))
	}
	if !c.stillCurrent(in) {
		return 0, errStale
	}

	var operation cloud.Operation
	if p.Action == plan.Write {
		operation, err = instance.(cloud.LiveWriter).Write(ctx, p.Values)
	} else {
		operation, err = instance.(cloud.GuestWiper).Wipe(ctx)
	}
	wiping, digest := p.Action == plan.Wipe, plan.Digest([]byte(in.Policy.Replacement))
	ended := func(known *memory, err error) {
		known.change.running = false
		switch {
		case wiping:
			known.change.wiped = err == nil
		case err == nil || cloud.KindOf(err) == cloud.Transient:
			known.change.wrote, known.change.accepted, known.change.rereads = &digest, err == nil, 0
		}
	}
	if err != nil {
		c.remember(m, func(known *memory) { ended(known, err) })
		return c.trouble(ctx, in, err)
	}
	c.remember(m, func(known *memory) { known.change.running, known.dueSince = true, in.BootstrappedAt })
	go func() {
		ctx, cancel := context.WithTimeout(c.lifetime, operationTimeout)
		defer cancel()
		err := operation.Wait(ctx)
		c.remember(m, func(known *memory) {
			ended(known, err)
			known.change.err = err
		})
		c.enqueue(m.Name, soon)
	}()
	return 0, nil
}

// stillCurrent reports whether the stores would lead to the same action now.
func (c *Controller) stillCurrent(in plan.Input) bool {
	m := c.source.Machines.Get(in.Machine.NamespacedName)
	if m == nil || m.ProviderID != in.Machine.ProviderID {
		return false
	}
	now := c.source.Input(m, in.Now)
	c.recall(&now)
	return now.BootstrappedAt.Equal(in.BootstrappedAt) && reflect.DeepEqual(now.Policy, in.Policy)
}

// awaitConfirmation keeps an accepted write that does not show from being sent again and again.
func (c *Controller) awaitConfirmation(ctx context.Context, in plan.Input) (wait time.Duration, unconfirmed bool, err error) {
	known := c.remember(in.Machine, func(known *memory) { known.change.rereads++ }).change
	switch {
	case !known.accepted:
		return 0, false, nil
	case known.rereads <= maxRereads:
		return 100 * time.Millisecond << known.rereads, true, nil
	}
	c.remember(in.Machine, func(known *memory) { known.change.accepted = false })
	wait, err = c.backOff(ctx, in, record.Outcomef(record.Failed, record.NotConfirmed,
		"The cloud accepted the write, but does not show it. Check for something that puts the userdata back; it is tried again."), 0)
	return wait, true, err
}
