package awssim

import (
	"maps"
	"slices"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

type reservationXML struct {
	ID       string      `xml:"reservationId"`
	Owner    string      `xml:"ownerId"`
	Instance instanceXML `xml:"instancesSet>item"`
}

type instanceXML struct {
	ID             string          `xml:"instanceId"`
	State          powerXML        `xml:"instanceState"`
	Reason         *stateReasonXML `xml:"stateReason"`
	DNSName        string          `xml:"privateDnsName"`
	Type           string          `xml:"instanceType"`
	LaunchTime     string          `xml:"launchTime"`
	Lifecycle      string          `xml:"instanceLifecycle,omitempty"`
	RootDeviceType string          `xml:"rootDeviceType"`
	Zone           string          `xml:"placement>availabilityZone"`
	Group          string          `xml:"placement>groupName"`
	Tenancy        string          `xml:"placement>tenancy"`
	SevSnp         string          `xml:"cpuOptions>amdSevSnp,omitempty"`
	Preference     string          `xml:"capacityReservationSpecification>capacityReservationPreference"`
	Target         *targetXML      `xml:"capacityReservationSpecification>capacityReservationTarget"`
	Tags           []tagXML        `xml:"tagSet>item"`
}

type powerXML struct {
	Code int         `xml:"code"`
	Name cloud.Power `xml:"name"`
}

type stateReasonXML struct {
	Code    string `xml:"code"`
	Message string `xml:"message"`
}

type targetXML struct {
	ID string `xml:"capacityReservationId"`
}

type tagXML struct {
	Key   string `xml:"key"`
	Value string `xml:"value"`
}

type instanceTypeXML struct {
	Name      string `xml:"instanceType"`
	BareMetal bool   `xml:"bareMetal"`
	Storage   bool   `xml:"instanceStorageSupported"`
	Burstable bool   `xml:"burstablePerformanceSupported"`
}

var powerCodes = map[cloud.Power]int{cloud.Pending: 0, cloud.Running: 16, cloud.Terminated: 48, cloud.Stopping: 64, cloud.Stopped: 80}

func powerOf(power cloud.Power) powerXML { return powerXML{powerCodes[power], power} }

func (i *instance) describe() instanceXML {
	seen := i.seen()
	out := instanceXML{
		ID:             i.id,
		State:          powerOf(seen.power),
		DNSName:        i.dnsName(),
		Type:           i.Type,
		LaunchTime:     seen.launchedAt.UTC().Format("2006-01-02T15:04:05.000Z"),
		Lifecycle:      i.Lifecycle,
		RootDeviceType: "ebs",
		Zone:           i.zone(),
		Group:          i.PlacementGroup,
		Tenancy:        i.Tenancy,
		Preference:     i.ReservationPreference,
	}
	if seen.reason.Code != "" {
		out.Reason = &seen.reason
	}
	if i.InstanceStoreRoot {
		out.RootDeviceType = "instance-store"
	}
	if i.SevSnp {
		out.SevSnp = "enabled"
	}
	if i.Reservation != "" {
		out.Target = &targetXML{i.Reservation}
	}
	for _, key := range slices.Sorted(maps.Keys(i.Tags)) {
		out.Tags = append(out.Tags, tagXML{key, i.Tags[key]})
	}
	return out
}
