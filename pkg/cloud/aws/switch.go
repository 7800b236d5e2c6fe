package aws

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

var _ cloud.Switch = (*client)(nil)

// hurry runs do on the urgent lane of a VM's region.
func (c *client) hurry(providerID string, do func(l lane, id string) error) error {
	where, err := parseProviderID(providerID)
	if err != nil {
		return err
	}
	return do(c.urgent(where.region), where.id)
}

func (c *client) Status(ctx context.Context, providerID string) (status cloud.Status, err error) {
	err = c.hurry(providerID, func(l lane, id string) error {
		described, err := l.describe(ctx, id)
		if err == nil {
			status = statusOf(described)
		}
		return err
	})
	return status, err
}

func (c *client) UserData(ctx context.Context, providerID string) (value []byte, err error) {
	err = c.hurry(providerID, func(l lane, id string) (err error) {
		value, err = l.userData(ctx, id)
		return err
	})
	return value, err
}

func (c *client) Stop(ctx context.Context, providerID string) error {
	return c.hurry(providerID, func(l lane, id string) error { return l.stop(ctx, id) })
}

func (c *client) Start(ctx context.Context, providerID string) error {
	return c.hurry(providerID, func(l lane, id string) error { return l.start(ctx, id) })
}

func (c *client) SetUserData(ctx context.Context, providerID string, value []byte) error {
	return c.hurry(providerID, func(l lane, id string) error { return l.modify(ctx, id, value) })
}

// stop never forces, since that endangers what the guest has not yet written to disk.
func (l lane) stop(ctx context.Context, id string) error {
	_, err := send(ctx, l, "StopInstances", l.api.StopInstances, &ec2.StopInstancesInput{InstanceIds: []string{id}, DryRun: l.dryRun})
	return err
}

func (l lane) start(ctx context.Context, id string) error {
	_, err := send(ctx, l, "StartInstances", l.api.StartInstances, &ec2.StartInstancesInput{InstanceIds: []string{id}, DryRun: l.dryRun})
	return err
}

func (l lane) modify(ctx context.Context, id string, value []byte) error {
	// The SDK encodes the value, and leaves a nil one out of the request.
	userData := &types.SecureBlobAttributeValue{Value: append([]byte{}, value...)}
	_, err := send(ctx, l, "ModifyInstanceAttribute", l.api.ModifyInstanceAttribute,
		&ec2.ModifyInstanceAttributeInput{InstanceId: &id, UserData: userData, DryRun: l.dryRun})
	return err
}
