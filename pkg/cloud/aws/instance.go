package aws

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

type instance struct {
	lane      lane
	id        string
	described *types.Instance
	vm        cloud.VM
}

func (i *instance) VM() cloud.VM { return i.vm }

// Probe makes a dry run of each call of a restart.
func (i *instance) Probe(ctx context.Context) error {
	l := i.lane
	l.dryRun = new(true)
	if err := l.stop(ctx, i.id); err != nil {
		return err
	}
	// EC2 does not say whether a dry run checks the state. Being told that the VM runs is no denial.
	if err := l.modify(ctx, i.id, nil); err != nil && cloud.KindOf(err) != cloud.Conflict {
		return err
	}
	return l.start(ctx, i.id)
}
