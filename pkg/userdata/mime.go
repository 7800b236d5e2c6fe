package userdata

import (
	"bytes"
	"io"
	"mime"
	"mime/quotedprintable"
	"strings"
)

// The standard library's MIME reader will not do: Garden Linux's MemoryOne
// payload has no blank line after its headers and no closing boundary, and
// cloud-init takes it all the same.

// headers holds a message's header values by lower-case name.
type headers map[string]string

// splitMessage ends the headers at a blank line, or at the first line that is no header.
func splitMessage(data []byte) (head headers, body []byte) {
	const maxHeaderLines = 100
	head, body = headers{}, data
	var last string
	for n := 0; n < maxHeaderLines && len(body) > 0; n++ {
		line, rest, _ := bytes.Cut(body, newline)
		name, value, found := bytes.Cut(line, []byte(":"))
		switch {
		case len(bytes.TrimSpace(line)) == 0:
			return head, rest
		case n == 0 && bytes.HasPrefix(line, []byte("From ")):
		case last != "" && (line[0] == ' ' || line[0] == '\t'):
			head[last] += " " + string(bytes.TrimSpace(line))
		case found && !bytes.ContainsFunc(name, func(r rune) bool { return r > 'z' || !isNameByte(byte(r)) }):
			last = strings.ToLower(string(name))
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
	return head["content-type"] != ""
}

func (s *scanner) message(data []byte, role role, at place) {
	if s.tooDeep(at) {
		return
	}
	head, body := splitMessage(data)
	s.text(data[:len(data)-len(body)], at.named("headers"))
	if !strings.HasPrefix(mediaType(head["content-type"]), "multipart/") {
		s.typed(s.transferDecoded(head, body, at), head["content-type"], role, at.deeper())
		return
	}
	_, params, _ := mime.ParseMediaType(head["content-type"])
	sections := splitParts(body, params["boundary"])
	if len(sections) == 1 {
		s.fail(at, "its MIME boundary is missing")
	}
	s.part(sections[0], Text, role, at.deeper())
	for i, section := range sections[1:] {
		s.message(section, role, at.member(i+1))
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

// typed reads a member of a MIME message or a cloud-config archive, as cloud-init would take its type.
func (s *scanner) typed(data []byte, contentType string, role role, at place) {
	var declared Format
	switch mediaType(contentType) {
	case vsmpType:
		s.vsmp, role = true, firstBoot
	case "text/cloud-config":
		declared = CloudConfig
	case "text/cloud-config-archive":
		declared = CloudConfigArchive
	case "text/cloud-boothook":
		declared = Boothook
	case "text/x-shellscript-per-boot":
		role = perBoot
	}
	s.part(data, declared, role, at)
}
