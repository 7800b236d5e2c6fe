package report

import (
	"bufio"
	"encoding/csv"
	"strconv"
	"strings"

	"github.com/userdata-scrubber/userdata-scrubber/internal/report/terminal"
)

var csvColumns = []struct {
	name  string
	value func(*Machine) string
}{
	{"namespace", func(m *Machine) string { return m.Namespace }},
	{"machine", func(m *Machine) string { return m.Name }},
	{"pool", func(m *Machine) string { return m.Pool }},
	{"provider", func(m *Machine) string { return m.Provider }},
	{"node", func(m *Machine) string { return m.Node }},
	{"nodeChecks", func(m *Machine) string { return string(m.NodeChecks) }},
	{"format", func(m *Machine) string { return string(m.Format) }},
	{"size", func(m *Machine) string { return optional(m.Size, "") }},
	{"digest", func(m *Machine) string { return m.Digest }},
	{"customData", func(m *Machine) string { return m.CustomData }},
	{"mode", func(m *Machine) string { return m.Mode }},
	{"state", func(m *Machine) string { return string(m.State) }},
	{"reason", func(m *Machine) string { return string(m.Reason) }},
	{"enforce", func(m *Machine) string { return string(m.Enforce.Action) }},
	{"enforceReason", func(m *Machine) string { return string(m.Enforce.Reason) }},
	{"enforceMessage", func(m *Machine) string { return m.Enforce.Message }},
	{"evictions", func(m *Machine) string { return optional(m.Enforce.Evictions, "") }},
	{"findings", func(m *Machine) string { return strings.Join(Names(m.Findings), " ") }},
	{"details", func(m *Machine) string { return strings.Join(m.detailLines(), " | ") }},
	{"providerID", func(m *Machine) string { return m.ProviderID }},
	{"ageSeconds", func(m *Machine) string { return strconv.Itoa(m.AgeSeconds) }},
	{"osImage", func(m *Machine) string { return m.OSImage }},
	{"source", func(m *Machine) string { return string(m.Source) }},
	{"outdated", func(m *Machine) string { return optional(m.Outdated, "") }},
	{"caveats", func(m *Machine) string { return strings.Join(m.caveatLines(), " | ") }},
}

func (m *Machine) detailLines() []string {
	lines := make([]string, len(m.Details))
	for i, detail := range m.Details {
		lines[i] = string(detail.Finding) + ": " + detail.String()
	}
	return lines
}

func (m *Machine) caveatLines() (lines []string) {
	for _, caveat := range m.Caveats {
		lines = append(lines, string(caveat)+": "+caveat.Text())
	}
	return lines
}

func (r *Report) writeCSV(w *bufio.Writer) {
	out := csv.NewWriter(w)
	defer out.Flush()
	row := make([]string, len(csvColumns))
	for i, column := range csvColumns {
		row[i] = column.name
	}
	_ = out.Write(row)
	for m := range r.Machines {
		for i, column := range csvColumns {
			row[i] = inert(column.value(&r.Machines[m]))
		}
		_ = out.Write(row)
	}
}

// inert keeps a spreadsheet from taking a cell for a formula. One set to a
// locale that splits at semicolons starts a new cell after each of those.
func inert(cell string) string {
	pieces := strings.Split(terminal.Safe(cell), ";")
	for i, piece := range pieces {
		if start := strings.TrimLeft(piece, ` "`); strings.IndexAny(start, "=+-@＝＋－＠") == 0 {
			pieces[i] = "'" + piece
		}
	}
	return strings.Join(pieces, ";")
}
