package userdata

import (
	"bytes"
	"encoding/base64"
	"unicode"
)

// Format is what a payload is. That of a packed one is "gzip+" or "base64+" and the format within.
type Format string

// The formats.
const (
	Empty              Format = "empty"
	Shell              Format = "shell"
	CloudConfig        Format = "cloud-config"
	CloudConfigArchive Format = "cloud-config-archive"
	CloudConfigPatch   Format = "cloud-config-jsonp"
	Boothook           Format = "boothook"
	PartHandler        Format = "part-handler"
	Include            Format = "include"
	NodeConfig         Format = "nodeconfig"
	MIME               Format = "mime"
	Ignition           Format = "ignition"
	Gzip               Format = "gzip"
	Base64             Format = "base64"
	Text               Format = "text"
	Binary             Format = "binary"

	// perBootShell is only ever a part's declared type.
	perBootShell Format = "per-boot shell"
)

// headings are the first words by which cloud-init knows a format, longest first.
var headings = []struct {
	prefix string
	format Format
}{
	{"#cloud-config-archive", CloudConfigArchive},
	{"#cloud-config-jsonp", CloudConfigPatch},
	{"#cloud-config", CloudConfig},
	{"#cloud-boothook", Boothook},
	{"#part-handler", PartHandler},
	{"#include", Include},
	{"#!", Shell},
}

func formatOf(data []byte) Format {
	if isGzip(data) {
		return Gzip
	}
	start := trimStart(rendered(data))
	for _, heading := range headings {
		if hasPrefixFold(start, heading.prefix) {
			return heading.format
		}
	}
	data = trimStart(data)
	switch {
	case len(data) == 0:
		return Empty
	case isIgnition(data):
		return Ignition
	case isMIME(data):
		return MIME
	case bytes.IndexByte(data, 0) >= 0:
		return Binary
	case anyNodeConfig().Match(data):
		return NodeConfig
	case wrappedInBase64(data) != nil:
		return Base64
	}
	return Text
}

const nodeConfigVersion = `apiVersion["']?\s*:\s*["']?node\.eks\.aws/`

var (
	anyNodeConfig   = lazy(nodeConfigVersion)
	jinjaComment    = lazy(`(?s)\{#.*?#\}\n?`)
	jinjaStatement  = lazy(`(?s)\{%.*?%\}\n?`)
	jinjaExpression = lazy(`(?s)\{\{.*?\}\}`)
)

// rendered stands in for cloud-init's rendering of a template: every branch is
// kept, and each expression becomes a word. Any other text is returned as it is.
func rendered(data []byte) []byte {
	text := trimStart(data)
	if !hasPrefixFold(text, "## template:") {
		return data
	}
	_, text, _ = bytes.Cut(text, newline)
	text = jinjaStatement().ReplaceAll(jinjaComment().ReplaceAll(text, nil), nil)
	return jinjaExpression().ReplaceAll(text, []byte("value"))
}

// wrappedInBase64 decodes a payload that is encoded as a whole, as nodeadm and
// cloud-init on AWS do. It returns nil unless a known format comes out.
func wrappedInBase64(data []byte) []byte {
	decoded, err := base64.StdEncoding.AppendDecode(nil, bytes.TrimSpace(data))
	if err != nil || len(decoded) == 0 {
		return nil
	}
	if format := formatOf(decoded); format == Text || format == Binary {
		return nil
	}
	return decoded
}

var newline = []byte("\n")

func isGzip(data []byte) bool { return bytes.HasPrefix(data, []byte("\x1f\x8b\x08")) }

func isIgnition(data []byte) bool {
	return bytes.HasPrefix(trimStart(data), []byte("{")) && bytes.Contains(data, []byte(`"ignition"`))
}

// trimStart drops a byte order mark and blank space.
func trimStart(data []byte) []byte {
	return bytes.TrimLeftFunc(bytes.TrimPrefix(data, []byte("\uFEFF")), unicode.IsSpace)
}

const blanks = " \t\r\n"

func hasPrefixFold(data []byte, prefix string) bool {
	return len(data) >= len(prefix) && bytes.EqualFold(data[:len(prefix)], []byte(prefix))
}
