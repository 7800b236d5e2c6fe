package plan

import (
	"bytes"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/userdata"
)

// Observation is a VM without its userdata, so that it can be kept while the machine waits.
type Observation struct {
	Provider     string
	Status       cloud.Status
	Slots        []Slot
	NeedsRestart bool
	HiddenCopy   cloud.SlotName
	// HiddenCopyNeeded is set if the class's payload, the best guess at the hidden copy, is needed at boot.
	HiddenCopyNeeded bool
	Hazards          []cloud.Hazard
	// NoAgent is set once the cloud has been asked for the guest agent, and found none.
	NoAgent bool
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
	FromMCM      bool
	NeededAtBoot bool
	// Risky is examined only where a restart is needed.
	Risky bool
}

// Observe digests a VM. template is the userData of the class's Secret.
func Observe(vm cloud.VM, template []byte) *Observation {
	o := &Observation{
		Provider: vm.Provider, Status: vm.Status, NeedsRestart: vm.Stoppable != nil, Hazards: vm.Hazards,
		HiddenCopy: vm.HiddenCopy, HiddenCopyNeeded: vm.HiddenCopy != "" && userdata.NeededAtBoot(template),
	}
	for _, from := range vm.Slots {
		slot := Slot{
			Name: from.Name, Digest: Digest(from.Value), Blank: from.Blank, Declared: from.Declared, Shared: from.Shared,
			IsBlank:      len(from.Value) == 0 || bytes.Equal(from.Value, from.Blank),
			NeededAtBoot: userdata.NeededAtBoot(from.Value),
		}
		// Unpacking a payload is the costly part, and a live scrub of MCM's own slot does not need it.
		if !slot.IsBlank && (slot.Shared || o.NeedsRestart) {
			report := userdata.Inspect(from.Value, from.RunsAtBoot)
			slot.Risky = report.Risky()
			slot.FromMCM = report.Has(userdata.BootstrapToken) || userdata.FromTemplate(from.Value, template)
		}
		o.Slots = append(o.Slots, slot)
	}
	return o
}

// Digest names a value in a record. It is empty for an empty value.
func Digest(value []byte) string {
	if len(value) == 0 {
		return ""
	}
	return userdata.Digest(value)
}
