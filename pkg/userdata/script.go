package userdata

import (
	"bytes"
	"regexp"
	"strconv"
	"sync"
)

// lazy compiles a pattern on first use, since most controllers never need one.
func lazy(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

// guardFile is what Gardener's run-once wrapper tests first and creates last.
const guardFile = "/var/lib/osc/provision-osc-applied"

var (
	guard        = lazy(`^if \[\[? -[ef] "?` + guardFile + `"? \]\]?\s*;?\s*then\s+(echo [^\n]*\n\s*)*exit\b`)
	heredocStart = lazy(`(?:^|[^<])<<-?\s*["'\\]?([A-Za-z_][\w-]*)(?:[^\w>]|$)`)
	outputPath   = lazy(`(?:(?:^|[^2&>])>>?\s*|\btee\s+(?:-a\s+)?)(?:"([^"]+)"|'([^']+)'|([^\s"'<>|;&]+))`)
)

// reruns reports whether a script does anything when it is run a second time.
func reruns(script []byte) bool {
	for rest := trimStart(script); len(rest) > 0; {
		if rest[0] != '#' {
			return !guard().Match(rest) || !bytes.Contains(rest, []byte("touch "+guardFile))
		}
		_, rest, _ = bytes.Cut(rest, newline)
		rest = bytes.TrimLeft(rest, blanks)
	}
	return false
}

// layout names the places in a text.
type layout struct {
	data  []byte
	whole place
}

// at is the file that a script writes at the offset, or else the line.
func (l *layout) at(offset int) place {
	p := l.whole.within(func() string { return l.describe(offset) })
	p.final = true
	return p
}

func (l *layout) describe(offset int) string {
	var (
		number, end  int
		path, marker []byte
	)
	for line := range bytes.Lines(l.data) {
		number++
		end += len(line)
		switch {
		case marker == nil && (end > offset || bytes.Contains(line, []byte("<<"))):
			path = writtenPath(line)
			if match := heredocStart().FindSubmatch(line); match != nil {
				marker = match[1]
			}
		case bytes.Equal(bytes.TrimSpace(line), marker):
			marker = nil
		}
		if end > offset {
			break
		}
	}
	if path != nil {
		return safeName(string(path))
	}
	return "line " + strconv.Itoa(number)
}

// writtenPath returns the file that a command writes. Only an absolute path
// counts, since what follows a ">" in other text could be part of a password.
func writtenPath(command []byte) []byte {
	match := outputPath().FindSubmatch(command)
	if match == nil {
		return nil
	}
	path := bytes.Join(match[1:], nil)
	if path[0] != '/' || string(path) == "/dev/null" {
		return nil
	}
	return path
}
