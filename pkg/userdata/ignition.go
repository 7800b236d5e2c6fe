package userdata

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strings"
)

func (s *scanner) ignition(data []byte, at place) {
	defer s.leftovers(data, at)
	if s.tooLong(data, Ignition, at) {
		return
	}
	var config any
	if json.NewDecoder(bytes.NewReader(trimStart(data))).Decode(&config) != nil {
		s.fail(at, "its Ignition config is not valid JSON")
		return
	}
	s.ignitionValue(config, at)
}

// ignitionValue walks the whole config, since the fields that take content differ between its versions.
func (s *scanner) ignitionValue(value any, at place) {
	switch value := value.(type) {
	case string:
		if address, found := strings.CutPrefix(value, "data:"); found {
			s.file(s.dataURL(address, at), at.deeper())
		} else {
			s.file([]byte(value), at.deeper())
		}
	case []any:
		for _, item := range value {
			s.ignitionValue(item, at)
		}
	case map[string]any:
		// A file has a path; a unit or a user has a name.
		for _, key := range []string{"path", "name"} {
			if name, ok := value[key].(string); ok {
				at = at.named(name)
			}
		}
		for _, key := range slices.Sorted(maps.Keys(value)) {
			s.ignitionValue(value[key], at)
		}
	}
}

// dataURL decodes what follows "data:".
func (s *scanner) dataURL(address string, at place) []byte {
	contentType, escaped, found := strings.Cut(address, ",")
	content, err := url.PathUnescape(escaped)
	switch {
	case !found || err != nil:
		s.fail(at, "its data URL is malformed")
		return []byte(address)
	case strings.HasSuffix(contentType, ";base64"):
		return s.declaredBase64(content, at)
	}
	return s.spend([]byte(content), at)
}
