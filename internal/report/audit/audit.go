// Package audit reads Machines and their VMs, opted in or not, and asks the
// plan what enforcing would do. It writes nothing.
package audit

import (
	"context"
	"fmt"
	"slices"
	"time"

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
	// unreadable counts machines before Options.Findings is applied, since any of them might have matched.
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

func (a *auditor) narrow() {
	a.Cases = slices.DeleteFunc(a.Cases, func(c *Case) bool {
		if c.Row.Has(report.Unreadable) {
			a.unreadable++
		}
		return len(a.Findings) > 0 && !slices.ContainsFunc(a.Findings, c.Row.Has)
	})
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
