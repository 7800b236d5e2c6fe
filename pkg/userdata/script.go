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
	guard      = lazy(`^if \[\[? -[ef] "?` + guardFile + `"? \]\]?\s*;?\s*then\s+(echo [^\n]*\n\s*)*exit\b`)
	outputPath = lazy(`(?:(?:^|[^2&>])>>?\s*|\btee\s+(?:-a\s+)?)(?:"([^"]+)"|'([^']+)'|([^\s"'<>|;&]+))`)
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
		number, end     int
		command, marker []byte
	)
	for line := range bytes.Lines(l.data) {
		number++
		if marker == nil {
			command, marker = line, heredocMarker(line)
		} else if bytes.Equal(bytes.TrimSpace(line), marker) {
			marker = nil
		}
		if end += len(line); end > offset {
			break
		}
	}
	const maxCommand = 1024
	if path := writtenPath(command[max(0, len(command)-maxCommand):]); path != nil {
		return safeName(string(path))
	}
	return "line " + strconv.Itoa(number)
}

// heredocMarker returns the word that ends the here-document which a line opens, or nil.
func heredocMarker(line []byte) []byte {
	_, rest, _ := bytes.Cut(line, []byte("<<"))
	rest = bytes.TrimLeft(rest, `- "'\`)
	n := 0
	for n < len(rest) && isNameByte(rest[n]) {
		n++
	}
	// The second test passes over MCM's placeholders.
	if n == 0 || bytes.HasPrefix(rest[n:], []byte(">>")) {
		return nil
	}
	return rest[:n]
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
