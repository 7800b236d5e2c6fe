package userdata

import (
	"bytes"
	"io"
	"mime/quotedprintable"
	"strings"
)

// The standard library's MIME reader will not do: Garden Linux's MemoryOne
// payload has no blank line after its headers and no closing boundary, and
// cloud-init takes it all the same.

// headers holds a message's header values by lower-case name.
type headers map[string]string

// splitMessage follows Python's parser, which cloud-init uses: the headers end at an empty line or at the
// first line that is no header, a line of spaces continues one, and the first of two with one name counts.
func splitMessage(data []byte) (head headers, body []byte) {
	const maxHeaderLines = 100
	head, body = headers{}, data
	var last string
	for n := 0; n < maxHeaderLines && len(body) > 0; n++ {
		line, rest, _ := bytes.Cut(body, newline)
		name, value, found := bytes.Cut(line, []byte(":"))
		switch {
		case len(bytes.TrimRight(line, "\r")) == 0:
			return head, rest
		case n == 0 && bytes.HasPrefix(line, []byte("From ")):
		case n > 0 && (line[0] == ' ' || line[0] == '\t'):
			head[last] = strings.TrimSpace(head[last] + " " + string(line))
		case found && !bytes.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' }):
			if last = strings.ToLower(string(name)); head[last] != "" {
				last = ""
			}
			head[last] = string(bytes.TrimSpace(value))
		default:
			return head, body
		}
		body = rest
	}
	return head, body
}

func isMIME(data []byte) bool {
	head, _ := splitMessage(data)
	return head["content-type"] != "" || head["mime-version"] != ""
}

var boundaryParameter = lazy(`(?i);\s*boundary\s*=\s*(?:"([^"]*)"|([^;]*))`)

func (s *scanner) message(data []byte, at place) {
	if s.tooDeep(at) {
		return
	}
	if !bytes.Contains(data, newline) {
		// Python also ends a line at a lone CR.
		data = bytes.ReplaceAll(data, []byte("\r"), newline)
	}
	head, body := splitMessage(data)
	s.text(data[:len(data)-len(body)], at.named("headers"))
	if !strings.HasPrefix(mediaType(head["content-type"]), "multipart/") {
		s.typed(s.transferDecoded(head, body, at), head["content-type"], at.deeper())
		return
	}
	var boundary string
	if match := boundaryParameter().FindStringSubmatch(head["content-type"]); match != nil {
		boundary = strings.TrimSpace(match[1] + match[2])
	}
	sections := splitParts(body, boundary)
	if len(sections) == 1 {
		s.fail(at, "its MIME boundary is missing")
	}
	s.part(sections[0], Text, at.deeper())
	for i, section := range sections[1:] {
		s.message(section, at.member(i+1))
	}
}

// splitParts returns what precedes the first boundary, and then what follows each.
func splitParts(body []byte, boundary string) [][]byte {
	var sections [][]byte
	var start, end int
	for line := range bytes.Lines(body) {
		rest, found := bytes.CutPrefix(bytes.TrimRight(line, blanks), []byte("--"+boundary))
		if found && boundary != "" && (len(rest) == 0 || string(rest) == "--") {
			sections = append(sections, body[start:end])
			start = end + len(line)
		}
		end += len(line)
	}
	return append(sections, body[start:])
}

func (s *scanner) transferDecoded(head headers, body []byte, at place) []byte {
	switch strings.ToLower(head["content-transfer-encoding"]) {
	case "base64":
		return s.declaredBase64(string(body), at)
	case "quoted-printable":
		decoded, err := io.ReadAll(quotedprintable.NewReader(bytes.NewReader(body)))
		if err != nil {
			s.fail(at, "it is declared as quoted-printable but is not")
			return body
		}
		return s.spend(decoded, at)
	}
	return body
}

func mediaType(contentType string) string {
	name, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(name))
}

// declaredFormats are the types that count for more than a part's first line.
var declaredFormats = map[string]Format{
	"text/cloud-config":           CloudConfig,
	"text/cloud-config-archive":   CloudConfigArchive,
	"text/cloud-config-jsonp":     CloudConfigPatch,
	"text/cloud-boothook":         Boothook,
	"text/part-handler":           PartHandler,
	"text/x-include-url":          Include,
	"text/x-include-once-url":     Include,
	"text/x-shellscript-per-boot": perBootShell,
	nodeadmType:                   NodeConfig,
}

// typed reads a member of a MIME message or a cloud-config archive, as cloud-init would take its type.
func (s *scanner) typed(data []byte, contentType string, at place) {
	if mediaType(contentType) == vsmpType {
		s.note(vsmpPart, at)
		s.file(data, at)
		return
	}
	s.part(data, declaredFormats[mediaType(contentType)], at)
}
