package provider

import (
	"context"
	"slices"
	"strings"

	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// Examine reads the Machine's VM, and asks further questions only where its remedy depends on them.
func (c *Connection) Examine(ctx context.Context, in plan.Input) (cloud.Instance, *plan.Observation, error) {
	instance, err := c.Client.Read(ctx, Ref(in.Machine, c.Class))
	if err != nil {
		return nil, nil, err
	}
	in.VM = plan.Observe(instance.VM(), c.Template)
	if err := Inquire(ctx, in, instance); err != nil {
		return nil, nil, err
	}
	return instance, in.VM, nil
}

// Inquire adds to in.VM the answers that cost a further call each.
func Inquire(ctx context.Context, in plan.Input, instance cloud.Instance) error {
	if !in.VM.NeedsRestart && !in.VM.HiddenCopy {
		return nil
	}
	switch plan.Remedy(in).Method {
	case plan.Restart:
		more, err := instance.(cloud.Stoppable).MoreHazards(ctx)
		in.VM.Hazards = slices.Concat(in.VM.Hazards, more)
		return err
	case plan.Wipe:
		ready, err := instance.(cloud.GuestWiper).AgentReady(ctx)
		in.VM.NoAgent = err == nil && !ready
		return err
	}
	return nil
}

var troubles = map[cloud.Kind]record.Outcome{
	cloud.Transient:          {State: record.Waiting, Reason: record.CloudUnavailable, Message: "It is tried again."},
	cloud.Conflict:           {State: record.Waiting, Reason: record.CloudUnavailable, Message: "It is tried again."},
	cloud.Throttled:          {State: record.Waiting, Reason: record.Throttled, Message: "It is tried again; lower --cloud-qps if this lasts."},
	cloud.NotFound:           {State: record.Failed, Reason: record.VMNotFound, Message: "Check that the class's credentials are for the VM's account."},
	cloud.Forbidden:          {State: record.Failed, Reason: record.Forbidden, Message: "Grant that to the class's credentials; it is tried again."},
	cloud.InvalidCredentials: {State: record.Failed, Reason: record.InvalidCredentials, Message: "Correct the class's Secrets; a change takes effect at once."},
	cloud.IdentityMismatch:   {State: record.Failed, Reason: record.IdentityMismatch, Message: "The VM was not touched. Check the Machine's provider ID, and the tags of the VM and the class."},
	cloud.InvalidClass:       {State: record.Failed, Reason: record.InvalidClass, Message: "Correct the MachineClass or the Machine's provider ID."},
	cloud.Refused:            {State: record.Failed, Reason: record.CloudRefused, Message: "Remove the cause in the cloud; it is tried again."},
}

// Trouble returns the outcome for an error of Connect or of a cloud.
func Trouble(err error) record.Outcome {
	outcome := troubles[cloud.KindOf(err)]
	outcome.Message = strings.TrimSuffix(err.Error(), ".") + ". " + outcome.Message
	return outcome
}
