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
		Mode: cmp.Or(string(in.Policy.Mode), "invalid"), Payload: unknownPayload, NodeChecks: report.Unchecked,
	}}
	if class := a.source.Class(m); class != nil {
		c.Row.Provider = class.Provider
	}
	if stored := m.OwnRecord(); stored != nil {
		c.Row.Outcome = stored.Outcome
	}
	if m.RecordError != nil {
		c.Row.Add(report.Detail{Finding: report.Unreadable, What: m.RecordError.Error()})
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

// describe adds what the VM's slots hold. It needs Input.VM.
func (c *Case) describe(vm cloud.VM) {
	c.Row.Payload = report.Payload{Format: userdata.Empty, Size: new(0)}
	best := -1
	for i, slot := range vm.Slots {
		payload := c.describeSlot(slot)
		c.Row.Slots = append(c.Row.Slots, report.Slot{Name: string(slot.Name), Payload: payload})
		if rank := prominence(c.Input.VM.Slots[i]); rank > best {
			best, c.Row.Payload = rank, payload
		}
	}
	if vm.HiddenCopy != "" {
		c.Row.CustomData = report.Unknown
		if *c.Row.Size == 0 {
			c.Row.Payload = unknownPayload
		}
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

func (c *Case) describeSlot(slot cloud.Slot) report.Payload {
	found := userdata.Inspect(slot.Value, slot.RunsAtBoot)
	name := string(slot.Name)
	if slot.Declared {
		name = "the class's own " + name
	}
	for _, f := range found.Findings {
		c.Row.Add(report.Detail{Finding: report.Finding(f.Kind), What: f.What, Place: strings.TrimSuffix(name+", "+f.Place, ", ")})
	}
	if found.Err != nil {
		c.Row.Add(report.Detail{Finding: report.Unreadable, What: found.Err.Error(), Place: name})
	}
	c.tokens = append(c.tokens, found.Tokens...)
	payload := report.Payload{Format: found.Format, Size: new(found.Size)}
	if found.Size > 0 {
		payload.Digest = found.Digest
	}
	return payload
}
