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

// firstCommand returns a text from its first line that is no comment. It is nil if the text does nothing.
func firstCommand(text []byte) []byte {
	rest := trimStart(text)
	for bytes.HasPrefix(rest, []byte("#")) {
		end := bytes.IndexAny(rest, "\r\n")
		if end < 0 {
			return nil
		}
		rest = bytes.TrimLeft(rest[end:], blanks)
	}
	// An empty mapping is the cloud-config that does nothing.
	if all := bytes.TrimSpace(rest); len(all) == 0 || string(all) == "{}" {
		return nil
	}
	return rest
}

// isGuarded reports whether commands begin with Gardener's run-once guard, and set it.
func isGuarded(commands []byte) bool {
	return guard().Match(commands) && bytes.Contains(commands, []byte("touch "+guardFile))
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
