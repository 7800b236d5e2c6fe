// Package explain shows why one machine is where it is: its policy, every
// check, and what happens next. Like the audit that it builds on, it writes nothing.
package explain

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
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
	out    terminal.Table
}

// Machine explains the Machine of that name, or the one whose Node has it. If part
// of a cluster cannot be read, it prints what it has and then returns that error.
func Machine(ctx context.Context, to io.Writer, source *provider.Source, name string) error {
	if strings.TrimSpace(name) == "" {
		return errors.New("the Machine's name is empty")
	}
	result, err := audit.Run(ctx, source, audit.Options{Machine: name, Thorough: true})
	if err != nil {
		return err
	}
	w := bufio.NewWriter(to)
	e := explanation{Case: result.Cases[0], source: source, out: terminal.NewTable(w)}
	for _, section := range []func(){e.identity, e.policy, e.userdata, e.checks} {
		section()
		e.out.Row()
	}
	for _, note := range result.Notes {
		e.out.Row("Note: " + note)
	}
	e.next()
	e.out.Flush()
	if err := w.Flush(); err != nil || len(result.Errors) == 0 {
		return err
	}
	return errors.New(strings.Join(result.Errors, "; "))
}

func (e explanation) identity() {
	m := e.Input.Machine
	e.out.Row("Machine:", m.String())
	e.out.Row("Pool:", m.Pool())
	e.out.Row("Instance:", strings.TrimSpace(e.Row.Provider+" "+m.ProviderID))
	e.out.Row("Node:", cmp.Or(m.Node, "none"))
	switch stored := m.OwnRecord(); {
	case m.RecordError != nil:
		e.out.Row("Recorded:", "unreadable: "+m.RecordError.Error())
	case stored == nil:
		e.out.Row("Recorded:", "nothing")
	default:
		e.out.Row("Recorded:", fmt.Sprintf("%s/%s since %s", stored.State, stored.Reason, e.moment(stored.Time)))
		e.out.Row("", stored.Message)
	}
}

func (e explanation) userdata() {
	row := e.Row
	if len(row.Slots) == 0 && row.Size != nil {
		e.out.Row("The VM has no userdata.")
		return
	}
	e.out.Row("USERDATA", "DETAIL")
	for _, slot := range row.Slots {
		e.out.Row(slot.Name, strings.TrimSuffix(fmt.Sprintf("%s, %d bytes, %s", slot.Format, *slot.Size, slot.Digest), ", "))
	}
	for _, caveat := range row.Caveats {
		e.out.Row(string(caveat), caveat.Text())
	}
	for _, detail := range row.Details {
		e.out.Row(string(detail.Finding), detail.String())
	}
}

// moment gives a time with its distance from now.
func (e explanation) moment(t time.Time) string {
	distance := t.Sub(e.Input.Now).Round(time.Second)
	if distance > 0 {
		return fmt.Sprintf("%s (in %s)", t.Format(time.RFC3339), distance)
	}
	return fmt.Sprintf("%s (%s ago)", t.Format(time.RFC3339), -distance)
}
