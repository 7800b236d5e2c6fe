package aws

import (
	"context"
	"encoding/base64"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	maxFilterValues = 200
	maxResults      = 1000
)

func (c *client) Read(ctx context.Context, ref cloud.Ref) (cloud.Instance, error) {
	t, err := parseRef(ref)
	if err != nil {
		return nil, err
	}
	described, err := c.queued(t.region).describe(ctx, t.id)
	if err != nil {
		return nil, err
	}
	return c.complete(ctx, t, described)
}

func (c *client) ReadBatch(ctx context.Context, refs []cloud.Ref, each func(int, cloud.Instance, error)) {
	cloud.ReadEach(ctx, c, refs, each)
}

func (c *client) ReadAll(ctx context.Context, refs []cloud.Ref, each func(int, cloud.Instance, error)) {
	targets := make([]target, len(refs))
	byRegion := map[string][]int{}
	for i, ref := range refs {
		var err error
		if targets[i], err = parseRef(ref); err != nil {
			each(i, nil, err)
			continue
		}
		byRegion[targets[i].region] = append(byRegion[targets[i].region], i)
	}
	for region, indexes := range byRegion {
		for batch := range slices.Chunk(indexes, maxFilterValues) {
			var ids []string
			for _, i := range batch {
				ids = append(ids, targets[i].id)
			}
			described, batchErr := c.queued(region).describeAll(ctx, ids)
			cloud.Each(len(batch), func(n int) {
				t := targets[batch[n]]
				var found cloud.Instance
				err := batchErr
				if err == nil {
					err = cloud.Patiently(ctx, func() (err error) {
						found, err = c.complete(ctx, t, described[t.id])
						return err
					})
				}
				each(batch[n], found, err)
			})
		}
	}
}

// complete proves that an instance is the target's before it reads the userdata.
func (c *client) complete(ctx context.Context, t target, described *types.Instance) (cloud.Instance, error) {
	if described == nil {
		return nil, missing(t.id)
	}
	status := statusOf(described)
	if status.Power == cloud.Terminated {
		return nil, cloud.Errorf(cloud.NotFound, "instance %s is terminated", t.id)
	}
	if err := t.prove(described.Tags); err != nil {
		return nil, err
	}
	l := c.queued(t.region)
	ofType, err := c.typeHazards(ctx, l, described.InstanceType)
	if err != nil {
		return nil, err
	}
	value, err := l.userData(ctx, t.id)
	if err != nil {
		return nil, err
	}
	found := &instance{lane: l, id: t.id, described: described}
	found.vm = cloud.VM{
		Provider:  provider,
		Status:    status,
		Slots:     []cloud.Slot{{Name: Slot, Value: value, Blank: []byte{}}},
		Refetched: true,
		Stoppable: found,
		Hazards:   append(hazardsOf(described), ofType...),
	}
	return found, nil
}

func missing(id string) error { return cloud.Errorf(cloud.NotFound, "EC2 knows no instance %s", id) }

func (l lane) describe(ctx context.Context, id string) (*types.Instance, error) {
	found := map[string]*types.Instance{}
	_, err := l.describePage(ctx, &ec2.DescribeInstancesInput{InstanceIds: []string{id}}, found)
	if err != nil && cloud.KindOf(err) != cloud.NotFound {
		return nil, err
	}
	if found[id] == nil {
		return nil, missing(id)
	}
	return found[id], nil
}

// describeAll uses a filter, since one unknown ID fails a call that names them.
func (l lane) describeAll(ctx context.Context, ids []string) (map[string]*types.Instance, error) {
	found := map[string]*types.Instance{}
	in := &ec2.DescribeInstancesInput{MaxResults: aws.Int32(maxResults), Filters: []types.Filter{{Name: new("instance-id"), Values: ids}}}
	for {
		var next string
		err := cloud.Patiently(ctx, func() (err error) {
			next, err = l.describePage(ctx, in, found)
			return err
		})
		if err != nil || next == "" || next == aws.ToString(in.NextToken) {
			return found, err
		}
		in.NextToken = &next
	}
}

func (l lane) describePage(ctx context.Context, in *ec2.DescribeInstancesInput, into map[string]*types.Instance) (next string, err error) {
	out, err := send(ctx, l, "DescribeInstances", l.api.DescribeInstances, in)
	if err != nil {
		return "", err
	}
	for _, reservation := range out.Reservations {
		for _, described := range reservation.Instances {
			into[aws.ToString(described.InstanceId)] = &described
		}
	}
	return aws.ToString(out.NextToken), nil
}

func (l lane) attribute(ctx context.Context, id string, name types.InstanceAttributeName) (*ec2.DescribeInstanceAttributeOutput, error) {
	out, err := send(ctx, l, "DescribeInstanceAttribute", l.api.DescribeInstanceAttribute,
		&ec2.DescribeInstanceAttributeInput{InstanceId: &id, Attribute: name})
	// The SDK reads an empty body as success, which would pass for empty userdata.
	if err == nil && aws.ToString(out.InstanceId) != id {
		return nil, cloud.Errorf(cloud.Transient, "the reply to DescribeInstanceAttribute is not about instance %s", id)
	}
	return out, err
}

func (l lane) userData(ctx context.Context, id string) ([]byte, error) {
	out, err := l.attribute(ctx, id, types.InstanceAttributeNameUserData)
	if err != nil || out.UserData == nil {
		return nil, err
	}
	value, err := base64.StdEncoding.DecodeString(aws.ToString(out.UserData.Value))
	if err != nil {
		return nil, cloud.Errorf(cloud.Transient, "EC2 returned userdata that is not base64")
	}
	return value, nil
}

func statusOf(described *types.Instance) cloud.Status {
	// A state that we do not know is taken as one to wait out.
	status := cloud.Status{Power: cloud.Pending, LaunchedAt: aws.ToTime(described.LaunchTime)}
	if described.State != nil {
		switch described.State.Name {
		case types.InstanceStateNameRunning:
			status.Power = cloud.Running
		case types.InstanceStateNameStopping:
			status.Power = cloud.Stopping
		case types.InstanceStateNameStopped:
			status.Power = cloud.Stopped
		case types.InstanceStateNameShuttingDown, types.InstanceStateNameTerminated:
			status.Power = cloud.Terminated
		}
	}
	if reason := described.StateReason; reason != nil && aws.ToString(reason.Code) != "" {
		status.Cause = cloud.Code(*reason.Code)
	}
	return status
}
