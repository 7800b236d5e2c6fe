package userdata

import (
	"bytes"
	"strings"
)

// The MIME types of parts that a program other than cloud-init reads at each boot.
const (
	vsmpType    = "text/x-vsmp"
	nodeadmType = "application/node.eks.aws"
)

// NeededAtBoot says why the VM needs the payload at each boot, or returns "" if it does not.
func NeededAtBoot(payload []byte, guest Guest) string {
	// Gardener's usual payloads are spared the scan.
	format := formatOf(payload)
	if (format == Shell || format == CloudConfigArchive) && guest.readers()&stateless == 0 && mentionedType(payload) == nil {
		return ""
	}
	s := scan(payload, guest)
	// One that names such a type and cannot be understood counts too.
	if s.mentioned != nil && (s.Err != nil || strings.HasSuffix(string(s.Format), string(Text))) {
		return s.mentioned.why
	}
	return s.needed
}

var bootTypeHeader = lazy(`(?im)^\s*content-type\s*:\s*(?:` + vsmpType + `|` + nodeadmType + `)`)

// noteBootType also takes a header outside any part, since the part's own reader may be laxer than we are.
func (s *scanner) noteBootType(data []byte, at place) {
	if t := mentionedType(data); t != nil {
		s.mentioned = t
		if bootTypeHeader().Match(data) {
			s.note(*t, at)
		}
	}
}

// mentionedType returns the trait of a type that the text names, or nil.
func mentionedType(data []byte) *trait {
	switch lower := bytes.ToLower(data); {
	case bytes.Contains(lower, []byte("-vsmp")):
		return &vsmpPart
	case bytes.Contains(lower, []byte("node.eks.aws")):
		return &nodeConfig
	}
	return nil
}
