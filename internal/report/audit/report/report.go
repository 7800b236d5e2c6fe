// Package report is what an audit found, and the forms in which it is
// printed. It knows nothing of clusters or clouds.
package report

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/userdata"
)

// Version is that of the JSON form. It changes only if a key goes or changes its meaning.
const Version = 1

// Unknown stands for whatever could not be read.
const Unknown = "unknown"

// Finding is something about a machine that an operator should know.
type Finding string

// The findings.
const (
	RerunsAtBoot               = Finding(userdata.RerunsAtBoot)
	BootstrapToken             = Finding(userdata.BootstrapToken)
	LiveBootstrapToken Finding = "LiveBootstrapToken"
	PrivateKey                 = Finding(userdata.PrivateKey)
	CloudCredential            = Finding(userdata.CloudCredential)
	Drift              Finding = "Drift"
	Unreadable         Finding = "Unreadable"
)

// Findings lists them all, in the order in which a machine's are given.
var Findings = []Finding{RerunsAtBoot, BootstrapToken, LiveBootstrapToken, PrivateKey, CloudCredential, Drift, Unreadable}

func byRank(a, b Finding) int { return slices.Index(Findings, a) - slices.Index(Findings, b) }

// Detail is one occurrence of a finding. It never holds a secret.
type Detail struct {
	Finding Finding `json:"finding"`
	What    string  `json:"what"`
	Place   string  `json:"place,omitempty"`
}

func (d Detail) String() string {
	if d.Place == "" {
		return d.What
	}
	return d.What + " (" + d.Place + ")"
}

// Source is where a payload was read.
type Source string

// The sources.
const (
	FromVM    Source = "vm"
	FromClass Source = "class"
)

// Caveat is something that could not be known of a machine, which is therefore never clear.
type Caveat string

// The caveats.
const (
	ClassOnly    Caveat = "ClassOnly"
	RerunUnknown Caveat = "RerunUnknown"
)

var caveatTexts = map[Caveat]string{
	ClassOnly:    "The VM's own copy cannot be read, so the findings come from the class's Secret. The VM's copy may be older.",
	RerunUnknown: "Whether the userdata reruns at boot depends on an OS image that is not known, or on something that it only refers to.",
}

// Text says what the caveat means.
func (c Caveat) Text() string { return caveatTexts[c] }

// Payload describes userdata without quoting it. Size is nil where it is unknown.
type Payload struct {
	Format userdata.Format `json:"format"`
	Size   *int            `json:"size"`
	Digest string          `json:"digest"`
	Source Source          `json:"source"`
	// Outdated is set if the payload is not the class's current one. It is nil where they cannot be compared.
	Outdated *bool `json:"outdated"`
}

// Slot is one of the places in which a VM holds userdata.
type Slot struct {
	Name string `json:"name"`
	Payload
	Reruns bool `json:"rerunsAtBoot"`
}

// Action is how `mode: enforce` would scrub a machine.
type Action string

// The actions.
const (
	Live          Action = "live"
	Restart       Action = "restart"
	None          Action = "none"
	UnknownAction Action = Unknown
)

// Enforce is what `mode: enforce` would do. The outcome says why not, or why not now.
type Enforce struct {
	Action Action `json:"action"`
	record.Outcome
	// Evictions counts the pods that the restart would evict. It is nil without a restart, or where the pods cannot be seen.
	Evictions *int `json:"evictions"`
}

// String is the short form, such as "restart (OutsideWindow)".
func (e Enforce) String() string {
	if e.Reason == "" || e.State == record.WouldScrub {
		return string(e.Action)
	}
	return string(e.Action) + " (" + string(e.Reason) + ")"
}

// NodeChecks is the result of the checks on a machine's Node.
type NodeChecks string

// The results.
const (
	Passed    NodeChecks = "passed"
	NotPassed NodeChecks = "failed"
	Unchecked NodeChecks = Unknown
)

// Machine is one row of the report.
type Machine struct {
	Name       string `json:"machine"`
	Namespace  string `json:"namespace"`
	Pool       string `json:"pool"`
	Provider   string `json:"provider"`
	ProviderID string `json:"providerID"`
	// AgeSeconds is the Machine's age at the time of the report.
	AgeSeconds int    `json:"ageSeconds"`
	Node       string `json:"node"`
	OSImage    string `json:"osImage"`
	Mode       string `json:"mode"`
	// Outcome is as recorded on the Machine, and empty if nothing is.
	record.Outcome
	// Payload is that of the slot which matters most.
	Payload
	Slots []Slot `json:"slots"`
	// CustomData is Unknown where the cloud may keep a copy that it does not return.
	CustomData string     `json:"customData,omitempty"`
	NodeChecks NodeChecks `json:"nodeChecks"`
	Enforce    Enforce    `json:"enforce"`
	Findings   []Finding  `json:"findings"`
	Details    []Detail   `json:"details"`
	Caveats    []Caveat   `json:"caveats"`
}

// Add notes a finding.
func (m *Machine) Add(detail Detail) {
	m.Details = append(m.Details, detail)
	slices.SortStableFunc(m.Details, func(a, b Detail) int { return byRank(a.Finding, b.Finding) })
	if !m.Has(detail.Finding) {
		m.Findings = append(m.Findings, detail.Finding)
		slices.SortFunc(m.Findings, byRank)
	}
}

// Has reports whether the machine has the finding.
func (m *Machine) Has(finding Finding) bool { return slices.Contains(m.Findings, finding) }

// Exposure sorts machines by how badly they need attention, worst first.
type Exposure int

// The exposures.
const (
	Reruns Exposure = iota
	Exposed
	Uncertain
	Clear
	exposures
)

// Exposure is never Clear for a machine of which something is unknown.
func (m *Machine) Exposure() Exposure {
	switch {
	case m.Has(RerunsAtBoot):
		return Reruns
	case slices.ContainsFunc(m.Findings, func(f Finding) bool { return f != Unreadable }):
		return Exposed
	case m.Has(Unreadable) || len(m.Caveats) > 0:
		return Uncertain
	}
	return Clear
}

func (m *Machine) rerunsOutdated() bool {
	return slices.ContainsFunc(m.Slots, func(slot Slot) bool { return slot.Reruns && slot.Outdated != nil && *slot.Outdated })
}

// rank puts first the machines at which a reboot would put an old configuration back.
func (m *Machine) rank() int {
	if m.rerunsOutdated() {
		return -1
	}
	return int(m.Exposure())
}

// verdict is the findings in words, and in brackets what qualifies them.
func (m *Machine) verdict() string {
	text, remarks := strings.Join(Names(m.Findings), ","), Names(m.Caveats)
	if m.rerunsOutdated() {
		remarks = append(remarks, "outdated")
	}
	if len(remarks) == 0 {
		return cmp.Or(text, "none")
	}
	return cmp.Or(text, Unknown) + " (" + strings.Join(remarks, ",") + ")"
}

// Names returns typed words as strings.
func Names[T ~string](items []T) []string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = string(item)
	}
	return words
}

// Report is the result of one audit.
type Report struct {
	Version  int       `json:"version"`
	Time     time.Time `json:"time"`
	Machines []Machine `json:"machines"`
	Pools    []Pool    `json:"pools"`
	// Errors say what could not be read. The audit is complete only if there are none.
	Errors []string `json:"errors"`
	// Notes say what was not looked at, by choice or for want of an optional permission.
	Notes []string `json:"notes"`
}

// New sorts the machines, those in danger first, and sums up their pools.
func New(now time.Time, machines []Machine, errs, notes []string) *Report {
	for i := range machines {
		m := &machines[i]
		m.Slots, m.Findings, m.Details, m.Caveats = listOf(m.Slots), listOf(m.Findings), listOf(m.Details), listOf(m.Caveats)
	}
	slices.SortFunc(machines, func(a, b Machine) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()),
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Pool, b.Pool), cmp.Compare(a.Name, b.Name))
	})
	return &Report{
		Version: Version, Time: now.UTC().Truncate(time.Second),
		Machines: listOf(machines), Pools: poolsOf(machines), Errors: listOf(errs), Notes: listOf(notes),
	}
}

// listOf makes an empty list [] in JSON, not null.
func listOf[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}

// HasAny reports whether any machine has one of the findings.
func (r *Report) HasAny(findings []Finding) bool {
	return slices.ContainsFunc(r.Machines, func(m Machine) bool { return slices.ContainsFunc(findings, m.Has) })
}
