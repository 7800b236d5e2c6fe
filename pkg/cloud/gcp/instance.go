package gcp

import (
	"context"
	"slices"
	"strconv"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// The metadata keys that MCM writes userdata to.
const (
	StartupScript cloud.SlotName = "startup-script"
	UserData      cloud.SlotName = "user-data"
)

// blanks are not empty: without a script of its own a VM runs its project's,
// and cloud-init warns of a cloud-config that is no mapping. Changing one would
// make every scrubbed VM look unscrubbed.
var blanks = map[cloud.SlotName]string{
	StartupScript: "#!/bin/sh\n# Removed by userdata-scrubber.\n",
	UserData:      "#cloud-config\n# Removed by userdata-scrubber.\n{}\n",
}

var powers = map[string]cloud.Power{
	"RUNNING":      cloud.Running,
	"PENDING_STOP": cloud.Stopping,
	"STOPPING":     cloud.Stopping,
	"SUSPENDING":   cloud.Stopping,
	"STOPPED":      cloud.Stopped,
	"SUSPENDED":    cloud.Stopped,
	"TERMINATED":   cloud.Stopped, // Google's word for a VM that can be started again
}

type instance struct {
	client     *client
	zone, name string
	// id cannot be taken by a later VM, as the name can.
	id       string
	metadata *compute.Metadata
	vm       cloud.VM
}

func (c *client) instance(t target, described *compute.Instance, listed bool) (cloud.Instance, error) {
	// A reply without these would pass for a clean VM.
	if described.Name != t.name || described.Id == 0 ||
		described.Metadata == nil || described.Metadata.Fingerprint == "" || slices.Contains(described.Metadata.Items, nil) {
		return nil, cloud.Errorf(cloud.Transient, "the reply about instance %s lacks its name, ID or metadata", t.name)
	}
	if err := t.prove(described); err != nil {
		return nil, err
	}
	i := &instance{client: c, zone: t.zone, name: t.name, id: strconv.FormatUint(described.Id, 10), metadata: described.Metadata}
	i.vm = cloud.VM{Provider: provider, ID: i.id, Status: cloud.Status{Power: cloud.Pending}, Listed: listed, Refetched: true, Writer: i}
	if power, known := powers[described.Status]; known {
		i.vm.Status.Power = power
	}
	i.vm.Status.LaunchedAt, _ = time.Parse(time.RFC3339, described.LastStartTimestamp) // unset before the first start
	for _, item := range described.Metadata.Items {
		name := cloud.SlotName(item.Key)
		if blank, isSlot := blanks[name]; isSlot && item.Value != nil && *item.Value != "" {
			i.vm.Slots = append(i.vm.Slots, cloud.Slot{
				Name:       name,
				Value:      []byte(*item.Value),
				Blank:      []byte(blank),
				RunsAtBoot: name == StartupScript,
				Declared:   t.declares(item.Key, *item.Value),
			})
		}
	}
	return i, nil
}

func (i *instance) VM() cloud.VM { return i.vm }

// Probe asks for the permission to write. It cannot see the one on the VM's service account.
func (i *instance) Probe(ctx context.Context) error {
	c, wanted := i.client, &compute.TestPermissionsRequest{Permissions: []string{writeMethod.permission}}
	held, err := send(ctx, c, testMethod, c.service.Instances.TestIamPermissions(c.project, i.zone, i.name, wanted))
	if err == nil && !slices.Contains(held.Permissions, writeMethod.permission) {
		return cloud.Errorf(cloud.Forbidden, "the credentials lack the permission %s", writeMethod.permission)
	}
	return err
}
