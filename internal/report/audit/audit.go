// Package audit reads Machines and their VMs, opted in or not, and asks the
// plan what enforcing would do. It writes nothing.
package audit

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/audit/report"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/userdata"
)

// Options narrow an audit. The zero value covers every Machine of the source.
type Options struct {
	// Machine is the name of one Machine, or of its Node.
	Machine string
	// Pools are names of pools or of MachineDeployments.
	Pools []string
	// Providers are those of MachineClasses, in any letter case.
	Providers []string
	// Selector is a label selector for Machines.
	Selector string
	// Findings keeps the machines that have any of them.
	Findings []report.Finding
	// Thorough also asks the questions that cost further calls for each VM.
	Thorough bool
	// Progress, if set, is called after each VM, by one goroutine at a time.
	Progress func(done, total int)
}

// Case is all that was learnt of one machine. It holds no userdata.
type Case struct {
	// Input is under the machine's own policy. Its VM is nil if that could not be read.
	Input plan.Input
	Row   report.Machine

	tokens []userdata.Token
}

// Result is what an audit learnt.
type Result struct {
	Time  time.Time
	Cases []*Case
	// Errors say what could not be read in the clusters, and Notes what was not looked at.
	Errors, Notes []string
	// Adopted is set if the settings are those that a controller has published.
	Adopted    bool
	unreadable int
}

type auditor struct {
	Options
	Result
	source *provider.Source
}

// Run fills the source's stores and audits its machines. It fails only if it has nothing to report.
func Run(ctx context.Context, source *provider.Source, options Options) (*Result, error) {
	a := &auditor{Options: options, source: source}
	machines, err := a.load(ctx)
	if err != nil {
		return nil, err
	}
	if machines, err = a.ofProviders(machines); err != nil {
		return nil, err
	}
	a.Time = source.Clock.Now()
	for _, m := range machines {
		a.Cases = append(a.Cases, a.open(m))
	}
	a.readVMs(ctx)
	a.checkTokens(ctx)
	a.narrow()
	a.judge(ctx)
	return &a.Result, nil
}

// ofProviders keeps a Machine whose class is missing too, since it might be one of theirs.
func (a *auditor) ofProviders(machines []*view.Machine) ([]*view.Machine, error) {
	if len(a.Providers) == 0 || !a.source.Classes.Synced() {
		return machines, nil
	}
	known := sets.New[string]()
	for _, driver := range a.source.Drivers {
		known.Insert(driver.Provider())
	}
	for _, class := range a.source.Classes.All() {
		known.Insert(class.Provider)
	}
	for _, typed := range a.Providers {
		if _, err := report.Parse(typed, sets.List(known)); err != nil {
			return nil, fmt.Errorf("--provider: %w", err)
		}
	}
	return slices.DeleteFunc(machines, func(m *view.Machine) bool {
		class := a.source.Class(m)
		return class != nil && !slices.ContainsFunc(a.Providers, func(typed string) bool { return sameName(typed, strings.TrimSpace(class.Provider)) })
	}), nil
}

// narrow counts what is unknown before it applies Options.Findings, since any such machine might have matched.
func (a *auditor) narrow() {
	caveats := map[report.Caveat]int{}
	a.Cases = slices.DeleteFunc(a.Cases, func(c *Case) bool {
		if c.Row.Has(report.Unreadable) {
			a.unreadable++
		}
		for _, caveat := range c.Row.Caveats {
			caveats[caveat]++
		}
		return len(a.Findings) > 0 && !slices.ContainsFunc(a.Findings, c.Row.Has)
	})
	for _, caveat := range slices.Sorted(maps.Keys(caveats)) {
		a.Notes = append(a.Notes, fmt.Sprintf("%s, for %d of the machines: %s", caveat, caveats[caveat], caveat.Text()))
	}
}

// Report returns the result in the form that is printed.
func (r *Result) Report() *report.Report {
	rows := make([]report.Machine, len(r.Cases))
	for i, c := range r.Cases {
		rows[i] = c.Row
	}
	errs := slices.Clone(r.Errors)
	if r.unreadable > 0 {
		errs = append(errs, fmt.Sprintf("%d of the machines could not be read in full: the finding %s gives each cause", r.unreadable, report.Unreadable))
	}
	return report.New(r.Time, rows, errs, r.Notes)
}

func (a *auditor) failed(consequence string, err error) {
	a.Errors = append(a.Errors, fmt.Sprintf("%s: %v", consequence, err))
}
