package view

import (
	"slices"
	"strings"
	"unique"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// Settings are an object's annotations under our prefix, sorted by key.
type Settings []setting

// setting is interned, since every Machine of a pool repeats the pool's, a replacement included.
type setting struct{ key, value unique.Handle[string] }

// SettingsOf picks the settings from an object's annotations.
func SettingsOf(annotations map[string]string) Settings {
	var settings Settings
	for key, value := range annotations {
		if key != record.Annotation && len(key) >= len(record.Prefix) && strings.EqualFold(key[:len(record.Prefix)], record.Prefix) {
			settings = append(settings, setting{unique.Make(key), unique.Make(value)})
		}
	}
	slices.SortFunc(settings, func(a, b setting) int { return strings.Compare(a.key.Value(), b.key.Value()) })
	return settings
}

// Annotations returns the settings as the object carries them.
func (s Settings) Annotations() map[string]string {
	if len(s) == 0 {
		return nil
	}
	annotations := make(map[string]string, len(s))
	for _, setting := range s {
		annotations[setting.key.Value()] = setting.value.Value()
	}
	return annotations
}
