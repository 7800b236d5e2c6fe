package azure

import (
	"context"
	"encoding/base64"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const slot cloud.SlotName = "userData"

// instance keeps only what a later call needs of the VM's model.
type instance struct {
	session *session
	target  target
	id      string
	etag    *string
	// provisioning is the provisioning state, in lower case.
	provisioning string
	detaching    bool
	userData     []byte
}

func (s *session) read(ctx context.Context, t target) (cloud.Instance, error) {
	vm, err := s.get(ctx, t, armcompute.InstanceViewTypesUserData)
	if err != nil {
		return nil, err
	}
	userData, err := base64.StdEncoding.DecodeString(value(vm.Properties.UserData))
	if err != nil {
		return nil, cloud.Errorf(cloud.Refused, "Azure returned userData that is not base64")
	}
	return &instance{
		session:      s,
		target:       t,
		id:           value(vm.Properties.VMID),
		etag:         vm.Etag,
		provisioning: strings.ToLower(value(vm.Properties.ProvisioningState)),
		detaching: slices.ContainsFunc(value(vm.Properties.StorageProfile).DataDisks, func(disk *armcompute.DataDisk) bool {
			return value(value(disk).ToBeDetached)
		}),
		userData: userData,
	}, nil
}

// VM counts every provisioned VM as running: the power state would cost a second
// call, and userData can be changed in any.
func (i *instance) VM() cloud.VM {
	power := cloud.Running
	switch i.provisioning {
	case "creating":
		power = cloud.Pending
	case "deleting":
		power = cloud.Terminated
	}
	return cloud.VM{
		Provider:   provider,
		ID:         i.id,
		Status:     cloud.Status{Power: power},
		Slots:      []cloud.Slot{{Name: slot, Value: i.userData, Shared: true}},
		HiddenCopy: "customData",
		Writer:     i,
		Wiper:      i,
	}
}

// Probe tries nothing: Azure has no dry run of an update or a command.
func (*instance) Probe(context.Context) error { return nil }

// idle fails while a change of ours would preempt another, such as a disk's, or set a failed one going again.
func (i *instance) idle() error {
	switch {
	case i.provisioning == "failed":
		return cloud.Errorf(cloud.Conflict, "the VM's provisioning state is Failed, and it is left alone until that is repaired")
	case i.provisioning != "succeeded":
		return cloud.Errorf(cloud.Conflict, "another change of the VM is under way")
	case i.detaching:
		return cloud.Errorf(cloud.Conflict, "a disk is being detached from the VM")
	}
	return nil
}

// Write patches userData alone; an empty value deletes it. A PUT could bring a deleted VM back.
func (i *instance) Write(ctx context.Context, values map[cloud.SlotName][]byte) (cloud.Operation, error) {
	content, ok := values[slot]
	switch {
	case !ok || len(values) != 1:
		return nil, cloud.Errorf(cloud.Refused, "only %s can be written on Azure", slot)
	case len(content) > maxUserData:
		return nil, cloud.Errorf(cloud.Refused, "%d bytes are over Azure's limit of %d for userData", len(content), maxUserData)
	}
	if err := i.idle(); err != nil {
		return nil, err
	}
	patch := armcompute.VirtualMachineUpdate{Properties: &armcompute.VirtualMachineProperties{
		UserData: new(base64.StdEncoding.EncodeToString(content)),
	}}
	header, err := i.session.send(ctx, updateCall, func(ctx context.Context) error {
		_, err := i.session.vms.BeginUpdate(ctx, i.target.group, i.target.name, patch, &armcompute.VirtualMachinesClientBeginUpdateOptions{IfMatch: i.etag})
		return err
	})
	if err != nil {
		return nil, err
	}
	return i.session.follow(updateCall, header, func(commandOutput) error { return nil })
}
