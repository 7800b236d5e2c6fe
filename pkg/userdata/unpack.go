package userdata

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"iter"
)

// gunzip returns what can be unpacked within the budget.
func (s *scanner) gunzip(data []byte, at place) []byte {
	var out bytes.Buffer
	source := bytes.NewReader(data)
	var member gzip.Reader
	// Members are read one by one, so that bytes after the last are no error.
	for out.Len() <= s.budget && isGzip(data[len(data)-source.Len():]) {
		err := member.Reset(source)
		if err == nil {
			member.Multistream(false)
			_, err = out.ReadFrom(io.LimitReader(&member, int64(s.budget-out.Len()+1)))
		}
		if err != nil {
			s.fail(at, "its gzip data is damaged or cut short")
			break
		}
	}
	unpacked := s.spend(out.Bytes(), at)
	if rest := data[len(data)-source.Len():]; len(rest) > 0 && s.budget > 0 {
		s.text(rest, at.deeper())
	}
	return unpacked
}

var packers = []struct{ name, magic string }{
	{"xz", "\xfd7zXZ\x00"},
	{"zstd", "\x28\xb5\x2f\xfd"},
	{"zip", "PK\x03\x04"},
	{"bzip2", "BZh91AY&SY"},
}

// unknownPacker names a compression that could hide a secret from us.
func unknownPacker(data []byte) string {
	for _, packer := range packers {
		if bytes.HasPrefix(data, []byte(packer.magic)) {
			return packer.name
		}
	}
	return ""
}

const (
	// minBase64 is the encoded length of the shortest secret, an AWS access key.
	minBase64 = 27
	// minWrap is the narrowest width at which base64 is taken to be wrapped.
	minWrap = 40
)

// base64Runs yields the offset and content of everything that could be base64.
// Decoding a long word that is not gives noise, in which nothing is found.
func base64Runs(data []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		for start := 0; start < len(data); {
			width := base64Prefix(data[start:])
			if width < minBase64 {
				start += width + 1
				continue
			}
			end := start + width
			encoded := bytes.Clone(data[start:end])
			for last := width; last == width && width >= minWrap; {
				next := bytes.TrimLeft(data[end:], blanks)
				last = base64Prefix(next)
				// A short last line must complete the encoding, which "EOF" does not.
				complete := (len(encoded)+last)%4 == 0 || bytes.HasPrefix(next[last:], []byte("="))
				if last == width || last < width && complete {
					encoded = append(encoded, next[:last]...)
					end = len(data) - len(next) + last
				}
			}
			// A damaged end loses only itself.
			decoded, _ := base64.RawStdEncoding.AppendDecode(nil, encoded)
			if !yield(start, decoded) {
				return
			}
			start = end
		}
	}
}

func base64Prefix(data []byte) int {
	for i, c := range data {
		if !isAlphanumeric(c) && c != '+' && c != '/' {
			return i
		}
	}
	return len(data)
}

var notBase64 = lazy(`[^A-Za-z0-9+/]+`)

// declaredBase64 decodes content that says it is base64. Like cloud-init, it drops characters that do not belong.
func (s *scanner) declaredBase64(text string, at place) []byte {
	// It may be a secret that someone forgot to encode.
	s.secrets([]byte(text), &layout{data: []byte(text), whole: at})
	decoded, err := base64.RawStdEncoding.DecodeString(notBase64().ReplaceAllString(text, ""))
	if err != nil {
		s.fail(at, "it is declared as base64 but is not")
		s.text([]byte(text), at)
	}
	return s.spend(decoded, at)
}
