// Package terminal prints text that others wrote, such as names and clouds'
// messages, so that it cannot move the cursor or pass for another line.
package terminal

import (
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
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

// Size returns a terminal's columns and lines. Anything else has no limit of width, and no height.
func Size(w io.Writer) (width, height int) {
	const narrowest = 40
	if file, ok := w.(*os.File); ok {
		if width, height, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
			return max(width, narrowest), height
		}
	}
	return math.MaxInt, 0
}

// Redraw returns what puts a text in place of all that a terminal shows. What does not fit is cut off.
func Redraw(text string, height int) string {
	lines := slices.Collect(strings.Lines(text))
	if keep := max(height-2, 0); len(lines) > keep+1 {
		lines = append(lines[:keep], fmt.Sprintf("... and %d more lines\n", len(lines)-keep))
	}
	// Each line is erased only as it is written, so nothing flickers.
	const home, eraseLine, eraseRest = "\x1b[H", "\x1b[K", "\x1b[J"
	return home + eraseLine + strings.Join(lines, eraseLine) + eraseRest
}
