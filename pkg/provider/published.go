package provider

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

const (
	replacementKey = record.Prefix + string(policy.KeyReplacement)
	// maxReplacement is above every cloud's limit.
	maxReplacement = 1 << 20
)

// published is what a controller stores of its flags in the ledger.
// A replacement is userdata, and may be large, so only its digest and size are there.
type published struct {
	Settings          Settings          `json:"settings"`
	Defaults          map[string]string `json:"defaults,omitempty"`
	ReplacementDigest string            `json:"replacementDigest,omitempty"`
	ReplacementSize   uint32            `json:"replacementSize,omitempty"`
}

// Publish stores the Source's settings in the ledger. It sends no request if the cached ledger has them.
func (s *Source) Publish(ctx context.Context) error {
	replacement := []byte(s.Defaults[replacementKey])
	p := published{s.Settings, maps.Clone(s.Defaults), plan.Digest(replacement), uint32(len(replacement))}
	delete(p.Defaults, replacementKey)
	text, err := json.Marshal(p)
	var stored bytes.Buffer
	if l, _ := s.Ledger(); err != nil || l == nil || json.Compact(&stored, l.Controller) == nil && bytes.Equal(stored.Bytes(), text) {
		return err
	}
	return s.UpdateLedger(ctx, func(l *ledger.Ledger) error { l.Controller = text; return nil })
}

// Adopt makes a report use the settings in a namespace's loaded ledger, and reports whether there are any.
// The Source's own Defaults and its Override win. Call it before the Nodes are loaded, whose views depend on a setting.
func (s *Source) Adopt(namespace string) (bool, error) {
	l, err := s.LedgerOf(namespace)
	if l == nil || l.Controller == nil {
		return false, err
	}
	p := published{Settings: DefaultSettings()}
	err = json.Unmarshal(l.Controller, &p)
	if s.Override != nil {
		s.Override(&p.Settings)
	}
	if err := cmp.Or(err, p.Settings.Normalize(), policy.Resolve(policy.Layer{Source: policy.FromFlag, Annotations: p.Defaults}).Err); err != nil {
		return false, fmt.Errorf("the controller's settings in ConfigMap %s: %w", ledger.Name, err)
	}
	defaults := map[string]string{}
	if _, given := s.Defaults[replacementKey]; given {
		p.ReplacementDigest = ""
	} else if p.ReplacementSize > 0 {
		defaults[replacementKey] = strings.Repeat("#", int(min(p.ReplacementSize, maxReplacement)))
	}
	maps.Copy(defaults, p.Defaults)
	maps.Copy(defaults, s.Defaults)
	if p.Defaults = defaults; s.adopted == nil {
		s.adopted = map[string]published{}
	}
	s.adopted[namespace] = p
	return true, nil
}

// flagsIn returns what holds for the Machines of a namespace.
func (s *Source) flagsIn(namespace string) published {
	if p, found := s.adopted[namespace]; found {
		return p
	}
	return published{Settings: s.Settings, Defaults: s.Defaults}
}

// SettingsIn returns the settings that Adopt found for a namespace, or else the Source's own.
func (s *Source) SettingsIn(namespace string) Settings { return s.flagsIn(namespace).Settings }
