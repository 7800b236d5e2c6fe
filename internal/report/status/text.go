package status

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/terminal"
)

const barWidth = 20

// page is a report on its way to a terminal.
type page struct {
	strings.Builder
	width int
	now   time.Time
}

// Text returns the report in lines of at most that width. The namespaces that need a person come first.
func (r Report) Text(width int, now time.Time) string {
	p := &page{width: width, now: now}
	for _, problem := range r.Errors {
		terminal.Fit(p, width, []string{"Error:", problem})
	}
	var total Progress
	for _, n := range r.Namespaces {
		total.Machines, total.Scrubbed = total.Machines+n.Machines, total.Scrubbed+n.Scrubbed
	}
	if len(r.Namespaces) != 1 {
		fmt.Fprintf(&p.Builder, "%d namespaces: %s\n", len(r.Namespaces), total.words(""))
	}
	for _, n := range slices.SortedStableFunc(slices.Values(r.Namespaces), func(a, b Namespace) int { return b.urgency() - a.urgency() }) {
		p.namespace(n)
	}
	return p.String()
}

func (n Namespace) urgency() int {
	restarting := slices.ContainsFunc(n.Pools, func(p *Pool) bool { return len(p.Restarts) > 0 })
	switch {
	case restarting && n.Leader == "", slices.ContainsFunc(n.Pools, func(p *Pool) bool { return len(p.Halts) > 0 }):
		return 3
	case restarting:
		return 2
	case n.Scrubbed < n.Machines:
		return 1
	}
	return 0
}

func (p Progress) words(left string) string {
	words := fmt.Sprintf("%d of %d scrubbed", p.Scrubbed, p.Machines)
	if p.SecondsLeft > 0 {
		rounded := max(time.Minute, time.Duration(p.SecondsLeft)*time.Second).Round(time.Minute)
		words += fmt.Sprintf(", about %s %s", strings.TrimSuffix(rounded.String(), "0s"), left)
	}
	return words
}

func (p *page) namespace(n Namespace) {
	if p.Len() > 0 {
		p.WriteByte('\n')
	}
	terminal.Fit(p, p.width, []string{n.Name + ": " + n.words("of restarts left")})
	if n.Leader == "" {
		p.line("", "No controller is leading.")
	}
	for _, holder := range slices.Sorted(maps.Keys(n.Pauses)) {
		what := "Every change is"
		if holder == ledger.Gardener {
			what = "Restarts are"
		}
		p.line("", "%s paused by %s (%s ago).", what, holder, p.age(n.Pauses[holder]))
	}
	nameWidth := 0
	for _, pool := range n.Pools {
		nameWidth = max(nameWidth, len(pool.Name))
	}
	for _, pool := range n.Pools {
		// Rounded down, so that a full bar means all.
		filled := barWidth * pool.Scrubbed / max(pool.Machines, 1)
		p.line("", "%-*s  %s%s  %s", nameWidth, pool.Name, strings.Repeat("█", filled), strings.Repeat("░", barWidth-filled), pool.words("left"))
		p.details(pool)
	}
}

func (p *page) details(pool *Pool) {
	const indent = "  "
	var counts []string
	for _, reason := range slices.SortedFunc(maps.Keys(pool.Others), func(a, b string) int { return cmp.Or(pool.Others[b]-pool.Others[a], cmp.Compare(a, b)) }) {
		if !strings.HasPrefix(reason, string(record.Restarting)) {
			counts = append(counts, fmt.Sprint(pool.Others[reason], " ", reason))
		}
	}
	p.line(indent, "%s", strings.Join(counts, ", "))
	for _, machine := range slices.Sorted(maps.Keys(pool.Restarts)) {
		p.line(indent, "Restarting %s: %s (%s)", machine, pool.Restarts[machine].Step, p.age(pool.Restarts[machine].Since))
	}
	for _, machine := range slices.Sorted(maps.Keys(pool.Halts)) {
		halt := pool.Halts[machine]
		p.line(indent, "HALTED %s ago by %s: %s. `userdata-scrubber resume %s` lifts that.", p.age(halt.Since), machine, strings.TrimSuffix(halt.Message, "."), halt.Pool)
	}
}

// line writes a text, unless it is empty, two spaces further in than indent.
func (p *page) line(indent, format string, args ...any) {
	if text := fmt.Sprintf(format, args...); text != "" {
		terminal.Fit(p, p.width, []string{indent, text})
	}
}

func (p *page) age(since time.Time) string { return duration.HumanDuration(max(0, p.now.Sub(since))) }
