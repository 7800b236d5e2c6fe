package userdata

import "bytes"

// Format is what a payload is. That of a compressed one is "gzip+" and the format within.
type Format string

// The formats.
const (
	Empty              Format = "empty"
	Shell              Format = "shell"
	CloudConfig        Format = "cloud-config"
	CloudConfigArchive Format = "cloud-config-archive"
	Boothook           Format = "boothook"
	MIME               Format = "mime"
	Ignition           Format = "ignition"
	Gzip               Format = "gzip"
	Text               Format = "text"
	Binary             Format = "binary"
)

// headings are the first words by which cloud-init knows a format, longest first.
var headings = []struct {
	prefix string
	format Format
}{
	{"#cloud-config-archive", CloudConfigArchive},
	{"#cloud-config", CloudConfig},
	{"#cloud-boothook", Boothook},
	{"#!", Shell},
}

func formatOf(data []byte) Format {
	if isGzip(data) {
		return Gzip
	}
	data = trimStart(data)
	if hasPrefixFold(data, "## template:") {
		_, data, _ = bytes.Cut(data, newline)
	}
	for _, heading := range headings {
		if hasPrefixFold(data, heading.prefix) {
			return heading.format
		}
	}
	switch {
	case len(data) == 0:
		return Empty
	case isIgnition(data):
		return Ignition
	case isMIME(data):
		return MIME
	case bytes.IndexByte(data, 0) >= 0:
		return Binary
	}
	return Text
}

var newline = []byte("\n")

func isGzip(data []byte) bool { return bytes.HasPrefix(data, []byte("\x1f\x8b\x08")) }

func isIgnition(data []byte) bool {
	return bytes.HasPrefix(trimStart(data), []byte("{")) && bytes.Contains(data, []byte(`"ignition"`))
}

// trimStart drops a byte order mark and blank space.
func trimStart(data []byte) []byte {
	return bytes.TrimLeft(bytes.TrimPrefix(data, []byte("\uFEFF")), blanks)
}

const blanks = " \t\r\n"

func hasPrefixFold(data []byte, prefix string) bool {
	return len(data) >= len(prefix) && bytes.EqualFold(data[:len(prefix)], []byte(prefix))
}
