package report

import (
	"bufio"
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/userdata-scrubber/userdata-scrubber/internal/report/terminal"
)

func (r *Report) writeTable(w *bufio.Writer) {
	t := terminal.NewTable(w)
	defer t.Flush()
	if len(r.Machines) == 0 {
		t.Row("No machines match.")
	} else {
		r.machineRows(t)
		r.detailRows(t)
		r.poolRows(t)
		t.Row()
		t.Row(r.headline())
	}
	for _, note := range r.Notes {
		t.Row("Note: " + note)
	}
}

func (r *Report) machineRows(t terminal.Table) {
	// Real names make a row wider than most terminals, so what matters comes first.
	t.Row("NAMESPACE", "MACHINE", "POOL", "FINDINGS", "ENFORCE", "STATE", "PROVIDER", "FORMAT", "BYTES", "DIGEST", "CHECKS", "NODE")
	for i := range r.Machines {
		m := &r.Machines[i]
		t.Row(m.Namespace, m.Name, dash(m.Pool), m.verdict(), m.Enforce.String(), m.recorded(), dash(m.Provider),
			string(m.Format), number(m.Size, "-"), m.shortDigest(), string(m.NodeChecks), dash(m.Node))
	}
}

// detailRows lists each detail once, since a pool's machines share their userdata.
func (r *Report) detailRows(t terminal.Table) {
	var details []Detail
	machines := map[Detail][]string{}
	for i := range r.Machines {
		for _, detail := range r.Machines[i].Details {
			if machines[detail] == nil {
				details = append(details, detail)
			}
			machines[detail] = append(machines[detail], r.Machines[i].Name)
		}
	}
	if len(details) == 0 {
		return
	}
	slices.SortStableFunc(details, func(a, b Detail) int { return byRank(a.Finding, b.Finding) })
	t.Row()
	t.Row("FINDING", "MACHINES", "DETAIL")
	for _, detail := range details {
		who := machines[detail][0]
		if others := len(machines[detail]) - 1; others > 0 {
			who += " and " + strconv.Itoa(others) + " more"
		}
		t.Row(string(detail.Finding), who, detail.String())
	}
}

func (r *Report) poolRows(t terminal.Table) {
	t.Row()
	t.Row("NAMESPACE", "POOL", "MACHINES", "RERUN", "EXPOSED", "UNKNOWN", "CLEAR", "LIVE", "RESTARTS", "EVICTIONS")
	for _, p := range r.Pools {
		cells := []string{p.Namespace, dash(p.Name)}
		for _, n := range []*int{&p.Machines, &p.RerunsAtBoot, &p.Exposed, &p.Unknown, &p.Clear, &p.Live, &p.Restarts, p.Evictions} {
			cells = append(cells, number(n, Unknown))
		}
		t.Row(cells...)
	}
}

func (p Payload) shortDigest() string {
	const digits = 12
	hex := strings.TrimPrefix(p.Digest, "sha256:")
	return dash(hex[:min(len(hex), digits)])
}

func dash(text string) string { return cmp.Or(text, "-") }
