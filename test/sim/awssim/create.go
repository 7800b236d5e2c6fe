package awssim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// The instance types that the simulator knows.
const (
	PlainType     = "m5.large"
	BurstableType = "t3.large"
	LocalDiskType = "m5d.large"
	BareMetalType = "m5.metal"
)

var instanceTypes = map[string]instanceTypeXML{
	PlainType:     {Name: PlainType},
	BurstableType: {Name: BurstableType, Burstable: true},
	LocalDiskType: {Name: LocalDiskType, Storage: true},
	BareMetalType: {Name: BareMetalType, BareMetal: true},
}

type providerSpec struct {
	Region                string
	MachineType           string
	Tags                  map[string]string
	SpotPrice             *string
	InstanceMarketOptions struct{ MarketType string }
	Placement             struct{ GroupID, Tenancy string }
	CPUOptions            struct{ AmdSevSnp string }
	CapacityReservation   struct{ CapacityReservationPreference, CapacityReservationID string }
}

// ProviderSpec implements sim.Cloud.
func (c *Cloud) ProviderSpec(cluster string) []byte {
	return fmt.Appendf(nil, `{"ami":"ami-0123456789abcdef0","region":%[1]q,"machineType":%[2]q,`+
		`"iam":{"name":"%[3]s-nodes"},"keyName":"%[3]s-ssh-publickey","srcAndDstChecksEnabled":false,`+
		`"blockDevices":[{"ebs":{"volumeSize":50,"volumeType":"gp3","encrypted":true,"deleteOnTermination":true}}],`+
		`"networkInterfaces":[{"subnetID":"subnet-0123456789abcdef0","securityGroupIDs":["sg-0123456789abcdef0"]}],`+
		`"instanceMetadataOptions":{"httpTokens":"required","httpPutResponseHopLimit":2},`+
		`"tags":{"kubernetes.io/cluster/%[3]s":"1","kubernetes.io/role/node":"1"}}`, Region, PlainType, cluster)
}

// Create implements sim.Cloud.
func (c *Cloud) Create(name string, rawSpec, userData []byte) (sim.VM, error) {
	var spec providerSpec
	if err := json.Unmarshal(rawSpec, &spec); err != nil {
		return sim.VM{}, fmt.Errorf("reading the providerSpec: %w", err)
	}
	if _, known := instanceTypes[spec.MachineType]; !known || spec.Region == "" {
		return sim.VM{}, fmt.Errorf("there is no instance type %q in region %q", spec.MachineType, spec.Region)
	}
	if len(userData) > maxUserData {
		return sim.VM{}, fmt.Errorf("user data is limited to %d bytes", maxUserData)
	}
	i := &instance{name: name, region: spec.Region, Settings: spec.settings(name)}

	c.mu.Lock()
	if c.byName[name] != nil {
		c.mu.Unlock()
		return sim.VM{}, fmt.Errorf("there is already a VM %s", name)
	}
	c.serial++
	i.serial = c.serial
	i.id = fmt.Sprintf("i-0a%015x", c.serial)
	i.launchedAt = time.Now().Truncate(time.Second)
	c.byName[name], c.byID[i.id] = i, i
	i.setUserData(userData)
	c.boot(i)
	vm := i.export()
	c.mu.Unlock()

	c.announce(i)
	return vm, nil
}

func (s providerSpec) settings(name string) Settings {
	settings := Settings{
		Account:               DefaultAccount,
		Type:                  s.MachineType,
		Tags:                  map[string]string{},
		Lifecycle:             s.InstanceMarketOptions.MarketType,
		PlacementGroup:        s.Placement.GroupID,
		Tenancy:               cmp.Or(s.Placement.Tenancy, "default"),
		SevSnp:                s.CPUOptions.AmdSevSnp == "enabled",
		Reservation:           s.CapacityReservation.CapacityReservationID,
		ReservationPreference: cmp.Or(s.CapacityReservation.CapacityReservationPreference, "open"),
	}
	maps.Copy(settings.Tags, s.Tags)
	settings.Tags["Name"] = name
	if s.SpotPrice != nil {
		settings.Lifecycle = cmp.Or(settings.Lifecycle, "spot")
	}
	return settings
}
