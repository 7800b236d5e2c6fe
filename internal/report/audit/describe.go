package audit

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/bootstrap"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/audit/report"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/userdata"
)

var unknownPayload = report.Payload{Format: report.Unknown}

// open starts a machine's case with what the clusters say.
func (a *auditor) open(m *view.Machine) *Case {
	in := a.source.Input(m, a.Time)
	c := &Case{Input: in, Row: report.Machine{
		Name: m.Name, Namespace: m.Namespace, Pool: m.Pool(), Node: m.Node,
		ProviderID: m.ProviderID, AgeSeconds: max(0, int(a.Time.Sub(m.Created).Seconds())),
		Mode: cmp.Or(string(in.Policy.Mode), "invalid"), Payload: unknownPayload, NodeChecks: report.Unchecked,
	}}
	if class := a.source.Class(m); class != nil {
		c.Row.Provider = class.Provider
	}
	if in.Node != nil {
		c.Row.OSImage = in.Node.OSImage
	}
	if stored := m.OwnRecord(); stored != nil {
		c.Row.Outcome = stored.Outcome
	}
	if err := cmp.Or(m.RecordError, in.Flaw); err != nil {
		c.Row.Add(report.Detail{Finding: report.Unreadable, What: err.Error()})
	}
	// Without a driver, the two provider IDs cannot be compared.
	if a.source.Nodes.Synced() && in.Unusable.IsZero() {
		c.Row.NodeChecks = report.Passed
		if slices.ContainsFunc(bootstrap.Conditions, func(c bootstrap.Condition) bool {
			return c.AboutNode && c.Check(in.Gate, in.Pair).Result != record.Pass
		}) {
			c.Row.NodeChecks = report.NotPassed
		}
	}
	return c
}

// describe adds what the VM's slots hold. It needs Input.VM. template is the class's payload.
func (c *Case) describe(vm cloud.VM, template []byte) {
	c.Row.Payload = report.Payload{Format: userdata.Empty, Size: new(0), Source: report.FromVM, Outdated: new(false)}
	best := -1
	for i, slot := range vm.Slots {
		name, observed := string(slot.Name), c.Input.VM.Slots[i]
		if slot.Declared {
			name = "the class's own " + name
		}
		described := c.inspect(slot, name, false)
		described.Source, described.Outdated = report.FromVM, c.outdated(observed, slot.Value, template)
		c.Row.Slots = append(c.Row.Slots, described)
		if rank := prominence(observed); rank > best {
			best, c.Row.Payload = rank, described.Payload
		}
	}
	if vm.HiddenCopy != "" {
		c.Row.CustomData = report.Unknown
		c.describeClass(template)
	}
	if plan.Drifted(c.Input) {
		when := c.Input.Machine.Record.Scrub.Time.UTC().Format(time.DateOnly)
		c.Row.Add(report.Detail{Finding: report.Drift, What: "scrubbed on " + when + ", but the cloud now holds something else"})
	}
}

// prominence picks the slot that stands for the machine: MCM's payload, else what took its place.
func prominence(slot plan.Slot) int {
	switch {
	case slot.Declared:
		return 0
	case slot.IsBlank:
		return 1
	}
	return 2
}

// outdated compares MCM's payload with the class's. It returns nil for any other value.
func (c *Case) outdated(slot plan.Slot, value, template []byte) *bool {
	switch {
	case slot.IsBlank || string(value) == c.Input.Policy.Replacement:
		return new(false)
	case len(template) == 0 || slot.Declared || slot.Shared && !slot.FromMCM:
		return nil
	}
	return new(!userdata.FromTemplate(value, template))
}

// describeClass adds what the class's payload holds, in place of a copy that the cloud does not show.
func (c *Case) describeClass(template []byte) {
	stored := c.Input.Machine.OwnRecord()
	wiped := stored != nil && stored.Scrub != nil && stored.Scrub.GuestWiped
	described := c.inspect(cloud.Slot{Name: "class", Value: template}, "the class's Secret", wiped)
	described.Source = report.FromClass
	c.Row.Slots = append(c.Row.Slots, described)
	c.addCaveat(report.ClassOnly)
	if c.Row.Size == nil || *c.Row.Size == 0 {
		c.Row.Payload = described.Payload
	}
}

// inspect adds a payload's findings to the row. One that was wiped from the guest cannot rerun.
func (c *Case) inspect(slot cloud.Slot, place string, wiped bool) report.Slot {
	found := userdata.Inspect(slot.Value, plan.Guest(slot, c.Input.Node))
	if wiped {
		found.Findings = slices.DeleteFunc(found.Findings, func(f userdata.Finding) bool { return f.Kind == userdata.RerunsAtBoot })
	} else if found.MayRerun {
		c.addCaveat(report.RerunUnknown)
	}
	for _, f := range found.Findings {
		c.Row.Add(report.Detail{Finding: report.Finding(f.Kind), What: f.What, Place: strings.TrimSuffix(place+", "+f.Place, ", ")})
	}
	if found.Err != nil {
		c.Row.Add(report.Detail{Finding: report.Unreadable, What: found.Err.Error(), Place: place})
	}
	c.tokens = append(c.tokens, found.Tokens...)
	payload := report.Payload{Format: found.Format, Size: new(found.Size), Digest: plan.Digest(slot.Value)}
	return report.Slot{Name: string(slot.Name), Payload: payload, Reruns: found.Has(userdata.RerunsAtBoot)}
}

func (c *Case) addCaveat(caveat report.Caveat) {
	if !slices.Contains(c.Row.Caveats, caveat) {
		c.Row.Caveats = append(c.Row.Caveats, caveat)
	}
}
