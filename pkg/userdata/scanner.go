package userdata

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// scanner collects the report of one payload.
type scanner struct {
	Report
	budget  int
	seen    map[Kind]int
	readers readers
	// needed says why the payload is needed at boot. mentioned is a type of part that would be, named anywhere.
	needed    string
	mentioned *trait
}

func scan(payload []byte, guest Guest) *scanner {
	s := &scanner{budget: MaxUnpacked, seen: map[Kind]int{}, readers: guest.readers()}
	var whole place
	s.Format = s.part(s.spend(payload, whole), "", whole)
	return s
}

// part reads something that the guest interprets: the payload, or a member of a
// container. A declared format overrides the one that the content suggests.
func (s *scanner) part(data []byte, declared Format, at place) Format {
	s.noteBootType(data, at)
	format := formatOf(data)
	if declared != "" && format != Gzip && format != Base64 && format != Empty {
		format = declared
	}
	if s.tooDeep(at) {
		return format
	}
	switch format {
	case Gzip:
		return Gzip + "+" + s.part(s.gunzip(data, at), declared, at.deeper())
	case Base64:
		return Base64 + "+" + s.part(s.spend(wrappedInBase64(trimStart(data)), at), declared, at.deeper())
	case MIME:
		s.message(trimStart(data), at)
		return format
	}
	s.notePart(data, format, at)
	switch format {
	case CloudConfig, CloudConfigPatch:
		s.cloudConfig(data, format, at)
	case CloudConfigArchive:
		s.archive(data, at)
	case Binary:
		s.file(data, at)
		s.fail(at, "it is neither text nor gzip")
	default:
		s.file(data, at)
	}
	return format
}

// file reads content that is only stored, so that nothing in it runs.
func (s *scanner) file(data []byte, at place) {
	switch {
	case len(data) == 0 || s.tooDeep(at):
	case isGzip(data):
		s.file(s.gunzip(data, at), at.deeper())
	case isIgnition(data):
		s.ignition(data, at)
	default:
		if packer := unknownPacker(data); packer != "" {
			s.fail(at, "%s data cannot be unpacked", packer)
		}
		s.text(data, at)
	}
}

// text looks for secrets, in the clear and in base64.
func (s *scanner) text(data []byte, at place) {
	lines := &layout{data: data, whole: at}
	s.secrets(data, lines)
	for offset, decoded := range base64Runs(data) {
		here := lines.at(offset)
		s.file(s.spend(decoded, here), here.deeper())
	}
}

// spend returns as much of data as MaxUnpacked still allows.
func (s *scanner) spend(data []byte, at place) []byte {
	if len(data) > s.budget {
		s.fail(at, "it unpacks to more than the limit of %d MiB", MaxUnpacked>>20)
		data = data[:s.budget]
	}
	s.budget -= len(data)
	return data
}

func (s *scanner) tooDeep(at place) bool {
	if at.depth > MaxDepth {
		s.fail(at, "it is nested deeper than the limit of %d layers", MaxDepth)
	}
	return at.depth > MaxDepth
}

func (s *scanner) add(kind Kind, what string, at place) {
	if s.seen[kind]++; s.seen[kind] > MaxPerKind {
		return
	}
	if finding := (Finding{Kind: kind, What: what, Place: at.String()}); !slices.Contains(s.Findings, finding) {
		s.Findings = append(s.Findings, finding)
	}
}

// fail keeps the first cause. It never takes a parser's error, since those quote their input.
func (s *scanner) fail(at place, format string, args ...any) {
	if s.Err != nil {
		return
	}
	s.Err = fmt.Errorf(format, args...)
	if name := at.String(); name != "" {
		s.Err = fmt.Errorf("%s: %w", name, s.Err)
	}
}

// place is where in a payload something is. Its name is worked out only for a finding.
type place struct {
	name func() string
	// final is set once the name is exact enough, so that no line number is added.
	final bool
	depth int
}

func (p place) String() string {
	if p.name == nil {
		return ""
	}
	return p.name()
}

func (p place) deeper() place {
	p.depth++
	return p
}

// within narrows a place, unless it is final.
func (p place) within(name func() string) place {
	if p.final {
		return p
	}
	return place{depth: p.depth, name: func() string {
		return strings.TrimPrefix(p.String()+", "+name(), ", ")
	}}
}

// member is the place of a container's nth member, counted from 1.
func (p place) member(n int) place {
	return p.within(func() string { return "part " + strconv.Itoa(n) }).deeper()
}

// named is a final place whose name comes from the payload, such as a path.
func (p place) named(name string) place {
	p = p.within(func() string { return safeName(name) })
	p.final = true
	return p
}

const maxName = 200

// safeName withholds a name that could be a secret itself, or is no plain path.
func safeName(name string) string {
	odd := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("/._-@~${} ", r)
	}
	if len(name) > maxName || strings.ContainsFunc(name, odd) || holdsSecret([]byte(name)) {
		return "(name withheld)"
	}
	return name
}
