// Package explain shows why one machine is where it is: what happens next, the
// checks that fail, and its policy. Like the audit that it builds on, it writes nothing.
package explain

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/report/audit"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/terminal"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

// explanation is one machine's case on its way to the terminal.
type explanation struct {
	*audit.Case
	source *provider.Source
	// adopted is set if the flags are those that the controller has published.
	adopted bool
	rows    [][]string
}

func (e *explanation) row(cells ...string) { e.rows = append(e.rows, cells) }

// kinds are what kubectl takes or prints before the name of a Machine or a Node.
var kinds = regexp.MustCompile(`(?i)^\s*(mc|machines?(\.machine\.sapcloud\.io)?|no|nodes?)/`)

// Machine explains the Machine of that name, or the one whose Node has it. If part
// of a cluster cannot be read, it prints what it has and then returns that error.
func Machine(ctx context.Context, to io.Writer, source *provider.Source, name string) error {
	if name = kinds.ReplaceAllString(name, ""); strings.TrimSpace(name) == "" {
		return errors.New("the Machine's name is empty")
	}
	result, err := audit.Run(ctx, source, audit.Options{Machine: name, Thorough: true})
	if err != nil {
		return err
	}
	w := bufio.NewWriter(to)
	width, _ := terminal.Size(to)
	e := &explanation{Case: result.Cases[0], source: source, adopted: result.Adopted}
	notes := func() {
		for _, note := range result.Notes {
			e.row("Note:", note)
		}
	}
	var gap string
	for _, section := range []func(){e.next, e.checks, e.identity, e.policy, e.warning, e.userdata, notes} {
		e.rows = nil
		if section(); len(e.rows) > 0 {
			_, _ = w.WriteString(gap) // Flush returns the error
			terminal.Fit(w, width, e.rows...)
			gap = "\n"
		}
	}
	if err := w.Flush(); err != nil || len(result.Errors) == 0 {
		return err
	}
	return errors.New(strings.Join(result.Errors, "; "))
}

func (e *explanation) identity() {
	m := e.Input.Machine
	e.row("Machine:", m.String())
	e.row("Pool:", m.Pool())
	e.row("Instance:", strings.TrimSpace(e.Row.Provider+" "+m.ProviderID))
	e.row("Node:", cmp.Or(m.Node, "none"))
	if e.adopted {
		e.row("Flags:", "those that the controller has published, unless given here")
	} else {
		e.row("Flags:", "only those given here, as none from a controller were found")
	}
	switch stored := m.OwnRecord(); {
	case m.RecordError != nil:
		e.row("Recorded:", "unreadable: "+m.RecordError.Error())
	case stored == nil:
		e.row("Recorded:", "nothing")
	default:
		e.row("Recorded:", fmt.Sprintf("%s/%s since %s", stored.State, stored.Reason, e.moment(stored.Time)))
		e.row("", stored.Message)
	}
}

func (e *explanation) userdata() {
	row := e.Row
	if len(row.Slots) == 0 && row.Size != nil {
		e.row("The VM has no userdata.")
		return
	}
	e.row("USERDATA", "DETAIL")
	for _, slot := range row.Slots {
		e.row(slot.Name, strings.TrimSuffix(fmt.Sprintf("%s, %d bytes, %.19s", slot.Format, *slot.Size, slot.Digest), ", "))
	}
	for _, caveat := range row.Caveats {
		e.row(string(caveat), caveat.Text())
	}
	for _, detail := range row.Details {
		e.row(string(detail.Finding), detail.String())
	}
}

// moment gives a time with its distance from now.
func (e *explanation) moment(t time.Time) string {
	distance := t.Sub(e.Input.Now).Round(time.Second)
	if distance > 0 {
		return fmt.Sprintf("%s (in %s)", t.Format(time.RFC3339), distance)
	}
	return fmt.Sprintf("%s (%s ago)", t.Format(time.RFC3339), -distance)
}
