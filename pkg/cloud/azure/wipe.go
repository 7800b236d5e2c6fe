package azure

import (
	"context"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/to"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"

	"github.com/userdata-scrubber/userdata-scrubber/internal/wipe"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// commandOutput is the result of a Run Command.
type commandOutput struct {
	Value []struct {
		Message string `json:"message"`
	} `json:"value"`
}

// verdict returns nil only if the script's last line says that it has checked its
// work. Azure's own status is a success whatever the script did, or if another ran.
func (o commandOutput) verdict() error {
	var stdout string
	if len(o.Value) == 1 {
		_, streams, _ := strings.Cut(o.Value[0].Message, "[stdout]")
		stdout, _, _ = strings.Cut(streams, "[stderr]")
	}
	switch verdict := wipe.ParseVerdict(stdout); verdict {
	case wipe.Wiped:
		return nil
	case wipe.Busy:
		return cloud.Errorf(cloud.Conflict, "%s", verdict.Meaning())
	case wipe.NoCopies:
		// The agent that ran the script has saved a copy somewhere.
		return cloud.Errorf(cloud.Refused, "%s", wipe.UnknownLayout.Meaning())
	case wipe.Unconfirmed:
		return cloud.Errorf(cloud.Refused, "%s; see /var/lib/waagent/run-command/download in the guest", verdict.Meaning())
	default:
		return cloud.Errorf(cloud.Refused, "%s", verdict.Meaning())
	}
}

// AgentReady reads the instance view through the VM, which needs no permission of its own.
func (i *instance) AgentReady(ctx context.Context) (bool, error) {
	vm, err := i.session.get(ctx, i.target, armcompute.InstanceViewTypesInstanceView)
	if err != nil {
		return false, err
	}
	if allowed := value(vm.Properties.OSProfile).AllowExtensionOperations; allowed != nil && !*allowed {
		return false, nil
	}
	agent := value(value(vm.Properties.InstanceView).VMAgent)
	return slices.ContainsFunc(agent.Statuses, func(status *armcompute.InstanceViewStatus) bool {
		return strings.EqualFold(value(value(status).Code), "ProvisioningState/succeeded")
	}), nil
}

// Wipe runs the script as an action, which leaves no resource behind and needs one permission.
func (i *instance) Wipe(ctx context.Context) (cloud.Operation, error) {
	if err := i.idle(); err != nil {
		return nil, err
	}
	input := armcompute.RunCommandInput{CommandID: new("RunShellScript"), Script: to.SliceOfPtrs(strings.Split(wipe.Script, "\n")...)}
	header, err := i.session.send(ctx, commandCall, func(ctx context.Context) error {
		_, err := i.session.vms.BeginRunCommand(ctx, i.target.group, i.target.name, input, nil)
		return err
	})
	if err != nil {
		return nil, err
	}
	return i.session.follow(commandCall, header, commandOutput.verdict)
}
