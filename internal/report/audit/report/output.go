package report

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode/utf16"

	"github.com/userdata-scrubber/userdata-scrubber/internal/report/terminal"
)

// Output is a form in which a report is printed.
type Output string

// The outputs.
const (
	Table Output = "table"
	Wide  Output = "wide"
	JSON  Output = "json"
	CSV   Output = "csv"
	HTML  Output = "html"
)

// Outputs lists them all.
var Outputs = []Output{Table, Wide, JSON, CSV, HTML}

// Parse returns the choice that text names, in any letter case.
func Parse[T ~string](text string, choices []T) (T, error) {
	for _, choice := range choices {
		if strings.EqualFold(strings.TrimSpace(text), string(choice)) {
			return choice, nil
		}
	}
	return "", fmt.Errorf("%q is not one of %s", text, strings.Join(Names(choices), ", "))
}

// Write prints the report.
func (r *Report) Write(to io.Writer, output Output) error {
	// The buffer keeps the first failed write for Flush, so the forms need not check each one.
	w := bufio.NewWriter(to)
	switch output {
	case Table, Wide:
		r.writeTable(w, output == Wide)
	case CSV:
		r.writeCSV(w)
	case HTML:
		r.writeHTML(w)
	case JSON:
		if err := r.writeJSON(w); err != nil {
			return err
		}
	default:
		return fmt.Errorf("there is no output %q", output)
	}
	return w.Flush()
}

func (r *Report) writeJSON(w *bufio.Writer) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	// JSON escapes only the ASCII controls, and a terminal obeys others too.
	for line := range strings.Lines(string(data)) {
		_, _ = w.WriteString(terminal.Escape(strings.TrimSuffix(line, "\n"), escapeJSON) + "\n")
	}
	return nil
}

func escapeJSON(r rune) string {
	var out strings.Builder
	for _, unit := range utf16.AppendRune(nil, r) {
		fmt.Fprintf(&out, `\u%04x`, unit)
	}
	return out.String()
}
