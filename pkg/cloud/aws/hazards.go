package aws

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	bareMetalBoot = 20 * time.Minute
	// reservationMargin is how long a reservation must still last, to outlast a drain and a restart.
	reservationMargin = 2 * time.Hour
)

func mayNotStart(format string, args ...any) cloud.Hazard {
	return cloud.Hazard{Kind: cloud.MayNotStart, Detail: fmt.Sprintf(format, args...)}
}

// hazardsOf returns the hazards that show in an instance's description.
func hazardsOf(described *types.Instance) (hazards []cloud.Hazard) {
	switch lifecycle := described.InstanceLifecycle; lifecycle {
	case "":
	case types.InstanceLifecycleTypeSpot:
		hazards = append(hazards, cloud.Hazard{Kind: cloud.SpotInstance, Detail: "it is a spot instance"})
	default:
		hazards = append(hazards, mayNotStart("its lifecycle is %s", lifecycle))
	}
	if described.RootDeviceType == types.DeviceTypeInstanceStore {
		hazards = append(hazards, mayNotStart("its root disk is an instance store"))
	}
	if p := described.Placement; p != nil && aws.ToString(p.GroupName)+aws.ToString(p.GroupId) != "" {
		hazards = append(hazards, mayNotStart("it is in a placement group, which may have no room for it afterwards"))
	}
	if cpu := described.CpuOptions; cpu != nil && cpu.AmdSevSnp == types.AmdSevSnpSpecificationEnabled {
		hazards = append(hazards, mayNotStart("it uses AMD SEV-SNP"))
	}
	if r := described.CapacityReservationSpecification; r != nil && targetedReservation(described) == "" &&
		r.CapacityReservationPreference == types.CapacityReservationPreferenceCapacityReservationsOnly {
		hazards = append(hazards, mayNotStart("it runs only in reserved capacity, which another VM may take"))
	}
	return hazards
}

func targetedReservation(described *types.Instance) string {
	if r := described.CapacityReservationSpecification; r != nil && r.CapacityReservationTarget != nil {
		return aws.ToString(r.CapacityReservationTarget.CapacityReservationId)
	}
	return ""
}

// typeInfo has its own lock, so that many reads of one type make one call.
type typeInfo struct {
	mu      sync.Mutex
	known   bool
	hazards []cloud.Hazard
}

func (c *client) typeHazards(ctx context.Context, l lane, name types.InstanceType) ([]cloud.Hazard, error) {
	c.mu.Lock()
	if c.types[name] == nil {
		c.types[name] = &typeInfo{}
	}
	info := c.types[name]
	c.mu.Unlock()

	info.mu.Lock()
	defer info.mu.Unlock()
	if info.known {
		return info.hazards, nil
	}
	out, err := send(ctx, l, "DescribeInstanceTypes", l.api.DescribeInstanceTypes, &ec2.DescribeInstanceTypesInput{InstanceTypes: []types.InstanceType{name}})
	if err != nil && cloud.KindOf(err) != cloud.Refused {
		return nil, err
	}
	if err != nil || len(out.InstanceTypes) == 0 {
		return []cloud.Hazard{mayNotStart("EC2 does not describe its type %s", name)}, nil
	}
	if aws.ToBool(out.InstanceTypes[0].InstanceStorageSupported) {
		info.hazards = append(info.hazards, cloud.Hazard{Kind: cloud.LocalDisks, Detail: fmt.Sprintf("its type %s has local disks, which a stop erases", name)})
	}
	if aws.ToBool(out.InstanceTypes[0].BareMetal) {
		info.hazards = append(info.hazards, cloud.Hazard{Kind: cloud.SlowBoot, Detail: fmt.Sprintf("its type %s is bare metal", name), BootTime: bareMetalBoot})
	}
	info.known = true
	return info.hazards, nil
}

func (i *instance) MoreHazards(ctx context.Context) (hazards []cloud.Hazard, err error) {
	for _, check := range []func(context.Context) ([]cloud.Hazard, error){i.stopProtection, i.reservation, i.credits} {
		found, err := check(ctx)
		if err != nil {
			return nil, err
		}
		hazards = append(hazards, found...)
	}
	return hazards, nil
}

func (i *instance) stopProtection(ctx context.Context) ([]cloud.Hazard, error) {
	out, err := i.lane.attribute(ctx, i.id, types.InstanceAttributeNameDisableApiStop)
	if err != nil || out.DisableApiStop == nil || !aws.ToBool(out.DisableApiStop.Value) {
		return nil, err
	}
	return []cloud.Hazard{{Kind: cloud.StopProtected, Detail: "it has stop protection (disableApiStop)"}}, nil
}

// reservation matters since a VM outlives the reservation that it targets, but only until it stops.
func (i *instance) reservation(ctx context.Context) ([]cloud.Hazard, error) {
	id := targetedReservation(i.described)
	if id == "" {
		return nil, nil
	}
	out, err := send(ctx, i.lane, "DescribeCapacityReservations", i.lane.api.DescribeCapacityReservations,
		&ec2.DescribeCapacityReservationsInput{CapacityReservationIds: []string{id}})
	var trouble string
	switch {
	case err != nil && cloud.KindOf(err) != cloud.NotFound:
		return nil, err
	case err != nil, len(out.CapacityReservations) == 0:
		trouble = "is gone"
	case out.CapacityReservations[0].State != types.CapacityReservationStateActive:
		trouble = "is " + string(out.CapacityReservations[0].State)
	case aws.ToBool(out.CapacityReservations[0].Interruptible):
		trouble = "is interruptible"
	case out.CapacityReservations[0].EndDate != nil && time.Until(*out.CapacityReservations[0].EndDate) < reservationMargin:
		trouble = "is about to end"
	default:
		return nil, nil
	}
	return []cloud.Hazard{mayNotStart("it targets the capacity reservation %s, which %s", id, trouble)}, nil
}

func (i *instance) credits(ctx context.Context) ([]cloud.Hazard, error) {
	if p := i.described.Placement; p == nil || p.Tenancy != types.TenancyHost || !strings.HasPrefix(string(i.described.InstanceType), "t3") {
		return nil, nil
	}
	out, err := send(ctx, i.lane, "DescribeInstanceCreditSpecifications", i.lane.api.DescribeInstanceCreditSpecifications,
		&ec2.DescribeInstanceCreditSpecificationsInput{InstanceIds: []string{i.id}})
	if err != nil || len(out.InstanceCreditSpecifications) == 0 || aws.ToString(out.InstanceCreditSpecifications[0].CpuCredits) != "unlimited" {
		return nil, err
	}
	return []cloud.Hazard{mayNotStart("EC2 does not start a T3 instance with unlimited credits on a dedicated host")}, nil
}
