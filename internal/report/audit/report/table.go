package report

import (
	"bufio"
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/userdata-scrubber/userdata-scrubber/internal/report/terminal"
)

const tableWidth = 120

// writeTable fits tableWidth unless it is wide.
func (r *Report) writeTable(w *bufio.Writer, wide bool) {
	limit := tableWidth
	if wide {
		limit = math.MaxInt
	}
	text := [][]string{{"No machines match."}}
	if len(r.Machines) > 0 {
		for _, rows := range [][][]string{r.machineRows(wide), r.detailRows(wide), r.poolRows(wide)} {
			if len(rows) > 1 {
				terminal.Fit(w, limit, rows...)
				_ = w.WriteByte('\n')
			}
		}
		exposure, effort := r.headline()
		text = [][]string{{exposure}, {effort}}
	}
	for _, note := range r.Notes {
		text = append(text, []string{"Note: " + note})
	}
	terminal.Fit(w, limit, text...)
}

func (r *Report) spansNamespaces() bool {
	return slices.ContainsFunc(r.Pools, func(p Pool) bool { return p.Namespace != r.Pools[0].Namespace })
}

func (r *Report) machineRows(wide bool) [][]string {
	rows := [][]string{{"NAMESPACE", "MACHINE", "FINDINGS", "ENFORCE", "STATE"}}
	if wide {
		rows[0] = append(rows[0], "REASON", "POOL", "PROVIDER", "AGE", "SOURCE", "FORMAT", "BYTES", "DIGEST", "CHECKS", "NODE", "PROVIDER-ID", "OS-IMAGE")
	}
	for i := range r.Machines {
		m := &r.Machines[i]
		row := []string{m.Namespace, m.Name, m.verdict(), m.Enforce.String(), dash(string(m.State))}
		if wide {
			row = append(row, dash(string(m.Reason)), dash(m.Pool), dash(m.Provider), m.age(), dash(string(m.Source)), string(m.Format),
				optional(m.Size, "-"), m.shortDigest(), string(m.NodeChecks), dash(m.Node), dash(m.ProviderID), dash(m.OSImage))
		}
		rows = append(rows, row)
	}
	// Gardener begins each Machine's name with its namespace.
	if !wide && (!r.spansNamespaces() || !slices.ContainsFunc(r.Machines, func(m Machine) bool { return !strings.HasPrefix(m.Name, m.Namespace) })) {
		dropColumn(rows, 0)
	}
	return rows
}

// detailRows lists each detail once, since a pool's machines share their userdata.
func (r *Report) detailRows(wide bool) [][]string {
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
	slices.SortStableFunc(details, func(a, b Detail) int { return byRank(a.Finding, b.Finding) })
	rows := [][]string{{"FINDING", "MACHINES", "FIRST", "DETAIL"}}
	for _, detail := range details {
		rows = append(rows, []string{string(detail.Finding), strconv.Itoa(len(machines[detail])), machines[detail][0], detail.String()})
	}
	if !wide {
		dropColumn(rows, 2)
	}
	return rows
}

func (r *Report) poolRows(wide bool) [][]string {
	rows := [][]string{{"NAMESPACE", "POOL", "MACHINES", "RERUN", "OUTDATED", "EXPOSED", "UNKNOWN", "CLEAR", "LIVE", "RESTARTS", "EVICTIONS"}}
	for _, p := range r.Pools {
		row := []string{p.Namespace, dash(p.Name)}
		for _, n := range []*int{&p.Machines, &p.RerunsAtBoot, &p.OutdatedReruns, &p.Exposed, &p.Unknown, &p.Clear, &p.Live, &p.Restarts, p.Evictions} {
			row = append(row, optional(n, Unknown))
		}
		rows = append(rows, row)
	}
	switch {
	case wide:
	case r.spansNamespaces(): // and so has no target cluster to count evictions in
		dropColumn(rows, len(rows[0])-1)
	default:
		dropColumn(rows, 0)
	}
	return rows
}

func dropColumn(rows [][]string, column int) {
	for i := range rows {
		rows[i] = slices.Delete(rows[i], column, column+1)
	}
}

func (m *Machine) age() string {
	return duration.HumanDuration(time.Duration(m.AgeSeconds) * time.Second)
}

func (p Payload) shortDigest() string {
	const digits = 12
	hex := strings.TrimPrefix(p.Digest, "sha256:")
	return dash(hex[:min(len(hex), digits)])
}

func dash(text string) string { return cmp.Or(text, "-") }
