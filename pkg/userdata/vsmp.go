package userdata

import "bytes"

// vsmpType marks the part from which a MemoryOne hypervisor takes its settings.
const vsmpType = "text/x-vsmp"

var vsmpHeader = lazy(`(?im)^\s*content-type\s*:\s*` + vsmpType)

// NeededAtBoot reports whether the VM may need the payload at each boot, because it has a
// text/x-vsmp part. One that mentions the type and cannot be understood counts too.
func NeededAtBoot(payload []byte) bool {
	if !isGzip(payload) && !mentionsVSMP(payload) {
		return false
	}
	s := scan(payload, false)
	unknown := s.Err != nil || s.Format == Text || s.Format == Gzip+"+"+Text
	return s.vsmp || unknown && (s.mentionsVSMP || mentionsVSMP(payload))
}

// noteVSMP also takes a header outside any part, since a hypervisor's parser may be laxer than ours.
func (s *scanner) noteVSMP(data []byte) {
	if mentionsVSMP(data) {
		s.mentionsVSMP = true
		s.vsmp = s.vsmp || vsmpHeader().Match(data)
	}
}

func mentionsVSMP(data []byte) bool {
	for {
		dash := bytes.IndexByte(data, '-')
		if dash < 0 {
			return false
		}
		if data = data[dash+1:]; hasPrefixFold(data, "vsmp") {
			return true
		}
	}
}
