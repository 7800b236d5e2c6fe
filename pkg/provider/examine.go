package provider

import (
	"context"
	"slices"

	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// Examine reads the Machine's VM, and then does as Observe.
func (c *Connection) Examine(ctx context.Context, in plan.Input) (cloud.Instance, *plan.Observation, error) {
	instance, err := c.Client.Read(ctx, Ref(in.Machine, c.Class))
	if err != nil {
		return nil, nil, err
	}
	vm, err := c.Observe(ctx, in, instance)
	return instance, vm, err
}

// Observe digests a VM, and asks further questions only where its remedy depends on them.
func (c *Connection) Observe(ctx context.Context, in plan.Input, instance cloud.Instance) (*plan.Observation, error) {
	in.VM = plan.Observe(instance.VM(), c.Template, in.Node)
	if err := Inquire(ctx, in, instance); err != nil {
		return nil, err
	}
	return in.VM, nil
}

// Inquire adds to in.VM the answers that cost a further call each.
func Inquire(ctx context.Context, in plan.Input, instance cloud.Instance) error {
	switch vm := instance.VM(); {
	case vm.Stoppable != nil && plan.Remedy(in).Method == plan.Restart:
		more, err := vm.Stoppable.MoreHazards(ctx)
		in.VM.Hazards = slices.Concat(in.VM.Hazards, more)
		return err
	case vm.Wiper != nil && !in.NodeWipe && plan.Remedy(in).Method == plan.Wipe:
		ready, err := vm.Wiper.AgentReady(ctx)
		in.VM.NoAgent = err == nil && !ready
		return err
	}
	return nil
}
