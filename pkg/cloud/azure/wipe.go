package azure

import (
	"context"
	_ "embed" // for the script
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/to"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

//go:embed wipe.sh
var wipeScript string

const verdictPrefix = "userdata-scrubber: "

// verdicts are the last lines that wipe.sh can print. Nothing else of its output is ever shown.
var verdicts = map[string]error{
	verdictPrefix + "wiped": nil,
	verdictPrefix + "busy":  cloud.Errorf(cloud.Conflict, "cloud-init is still running in the guest, so nothing was removed yet"),
	verdictPrefix + "unknown-layout": cloud.Errorf(cloud.Refused,
		"the guest does not keep its copies where cloud-init and the Azure agent do by default, so nothing was removed"),
	verdictPrefix + "bad-ovf": cloud.Errorf(cloud.Refused,
		"the guest's /var/lib/waagent/ovf-env.xml cannot be redacted safely, so nothing was removed"),
	verdictPrefix + "copies-remain": cloud.Errorf(cloud.Refused, "the wipe script could not remove every copy; check that the guest's /var/lib is writable"),
}

// commandOutput is the result of a Run Command.
type commandOutput struct {
	Value []struct {
		Message string `json:"message"`
	} `json:"value"`
}

// verdict returns nil only if the script's last line says that it has checked its
// work. Azure's own status is a success whatever the script did, or if another ran.
func (o commandOutput) verdict() error {
	if len(o.Value) == 1 {
		_, streams, _ := strings.Cut(o.Value[0].Message, "[stdout]")
		stdout, _, _ := strings.Cut(streams, "[stderr]")
		stdout = strings.TrimSpace(stdout)
		if err, ok := verdicts[stdout[strings.LastIndexByte(stdout, '\n')+1:]]; ok {
			return err
		}
	}
	return cloud.Errorf(cloud.Refused, "the wipe script did not confirm its work; see /var/lib/waagent/run-command/download in the guest")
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
	input := armcompute.RunCommandInput{CommandID: new("RunShellScript"), Script: to.SliceOfPtrs(strings.Split(wipeScript, "\n")...)}
	header, err := i.session.send(ctx, commandCall, func(ctx context.Context) error {
		_, err := i.session.vms.BeginRunCommand(ctx, i.target.group, i.target.name, input, nil)
		return err
	})
	if err != nil {
		return nil, err
	}
	return i.session.follow(commandCall, header, commandOutput.verdict)
}
