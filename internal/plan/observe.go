package plan

import (
	"bytes"
	"slices"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/userdata"
)

// Observation is a VM without its userdata, so that it can be kept while the machine waits.
type Observation struct {
	Provider, ID string
	Status       cloud.Status
	Slots        []Slot
	NeedsRestart bool
	Refetched    bool
	HiddenCopy   cloud.SlotName
	// HiddenCopyNeeded says why the class's payload, the best guess at the hidden copy, is needed at boot.
	HiddenCopyNeeded string
	Hazards          []cloud.Hazard
	// NoAgent is set once the cloud has been asked for the guest agent, and found none.
	NoAgent bool
}

// Risky reports whether any slot is. o may be nil.
func (o *Observation) Risky() bool {
	return o != nil && slices.ContainsFunc(o.Slots, func(slot Slot) bool { return slot.Risky })
}

// Slot is what the plan needs to know of one cloud.Slot.
type Slot struct {
	Name cloud.SlotName
	// Digest is empty for an empty slot.
	Digest   string
	Blank    []byte
	IsBlank  bool
	Declared bool
	Shared   bool
	// FromMCM is set if the value holds a bootstrap token or is the class's payload. Only a Shared slot is examined for it.
	FromMCM bool
	// NeededAtBoot says why the value must stay, if it must.
	NeededAtBoot string
	// Risky is examined only where a restart is needed.
	Risky bool
}

// Observe digests a VM. template is the userData of the class's Secret, and node may be nil.
func Observe(vm cloud.VM, template []byte, node *view.Node) *Observation {
	o := &Observation{
		Provider: vm.Provider, ID: vm.ID, Status: vm.Status, NeedsRestart: vm.Stoppable != nil,
		Refetched: vm.Refetched, Hazards: vm.Hazards, HiddenCopy: vm.HiddenCopy,
	}
	if vm.HiddenCopy != "" {
		o.HiddenCopyNeeded = userdata.NeededAtBoot(template, Guest(cloud.Slot{}, node))
	}
	for _, from := range vm.Slots {
		guest := Guest(from, node)
		slot := Slot{
			Name: from.Name, Digest: Digest(from.Value), Blank: from.Blank, Declared: from.Declared, Shared: from.Shared,
			IsBlank:      len(from.Value) == 0 || bytes.Equal(from.Value, from.Blank),
			NeededAtBoot: userdata.NeededAtBoot(from.Value, guest),
		}
		// Unpacking a payload is the costly part, and a live scrub of MCM's own slot does not need it.
		if !slot.IsBlank && (slot.Shared || o.NeedsRestart) {
			report := userdata.Inspect(from.Value, guest)
			slot.Risky = report.Risky()
			slot.FromMCM = report.Has(userdata.BootstrapToken) || userdata.FromTemplate(from.Value, template)
		}
		o.Slots = append(o.Slots, slot)
	}
	return o
}

// Guest says who reads a slot. node may be nil.
func Guest(slot cloud.Slot, node *view.Node) userdata.Guest {
	guest := userdata.Guest{StartupScript: slot.RunsAtBoot}
	if node != nil {
		guest.OSImage = node.OSImage
	}
	return guest
}

// Digest names a value in a record. It is empty for an empty value.
func Digest(value []byte) string {
	if len(value) == 0 {
		return ""
	}
	return userdata.Digest(value)
}
