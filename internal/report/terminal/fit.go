package terminal

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"
)

const gap = 2

// Fit aligns rows of safe cells within a width. Cells wrap between words, and within one only if nothing else helps.
func Fit(w io.Writer, limit int, rows ...[]string) {
	widths, words := make([]int, len(rows[0])), make([]int, len(rows[0]))
	for _, row := range rows {
		for i := range row {
			row[i] = Safe(row[i])
			widths[i] = min(limit, max(widths[i], utf8.RuneCountInString(row[i])))
			for word := range strings.FieldsSeq(strings.ReplaceAll(row[i], ",", ", ")) {
				words[i] = max(words[i], utf8.RuneCountInString(word))
			}
		}
	}
	total, slack := -gap, make([]int, len(widths))
	for i, width := range widths {
		total, slack[i] = total+gap+width, width-words[i]
	}
	for ; total > limit; total-- {
		i := slices.Index(slack, slices.Max(slack))
		if slack[i] <= 0 {
			i = slices.Index(widths, slices.Max(widths))
		}
		widths[i]--
		slack[i]--
	}
	for _, row := range rows {
		for strings.Join(row, "") != "" {
			var line, piece string
			for i, width := range widths {
				piece, row[i] = cutLine(row[i], width)
				line += fmt.Sprintf("%-*s", width+gap, piece)
			}
			_, _ = fmt.Fprintln(w, strings.TrimRight(line, " "))
		}
	}
}

// cutLine takes at most width characters off a text, up to a space or a comma if there is one.
func cutLine(text string, width int) (line, rest string) {
	runes := []rune(text)
	if len(runes) <= width {
		return text, ""
	}
	end := width
	for end > 0 && runes[end] != ' ' && runes[end-1] != ',' {
		end--
	}
	if end == 0 {
		end = width
	}
	return string(runes[:end]), strings.TrimLeft(string(runes[end:]), " ")
}
