// Package terminal prints text that others wrote, such as names and clouds'
// messages, so that it cannot move the cursor or pass for another line.
package terminal

import (
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"
)

// Safe replaces each character that does not print with its Go escape.
func Safe(text string) string {
	return Escape(text, func(r rune) string { return strings.Trim(strconv.QuoteRuneToASCII(r), "'") })
}

// Escape replaces each character that does not print, and each byte that is not UTF-8.
func Escape(text string, escape func(rune) string) string {
	unsafe := func(r rune) bool { return !unicode.IsPrint(r) || r == utf8.RuneError }
	if !strings.ContainsFunc(text, unsafe) {
		return text
	}
	var out strings.Builder
	for _, r := range text {
		if unsafe(r) {
			out.WriteString(escape(r))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// Table aligns rows of safe cells. A row of one cell is a line of text, and ends the columns above it.
type Table struct{ w *tabwriter.Writer }

// NewTable returns a table that is written out by Flush.
func NewTable(w io.Writer) Table { return Table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)} }

// Row adds a row, which is blank if there are no cells.
func (t Table) Row(cells ...string) {
	safe := make([]string, len(cells))
	for i, cell := range cells {
		safe[i] = Safe(cell)
	}
	_, _ = io.WriteString(t.w, strings.TrimRight(strings.Join(safe, "\t"), "\t")+"\n")
}

// Flush writes the table. Give it a buffered writer to learn of every failed write.
func (t Table) Flush() { _ = t.w.Flush() }
