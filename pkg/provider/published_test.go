package provider

import (
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
)

// Whoever can edit the ledger writes this text. What is adopted must be valid, and of a bounded size.
func FuzzAdopt(f *testing.F) {
	for _, text := range []string{
		`{}`, `null`, `[]`, `{"settings":{"maxConcurrentRestarts":-1}}`, `{"replacementSize":4294967295}`,
		`{"settings":{"gate":{"startupTaints":["a/*"]}},"defaults":{"userdata.machine.sapcloud.io/mode":"enforce"}}`,
	} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		s := &Source{Namespace: "ns", Settings: DefaultSettings()}
		s.Ledgers.Put(cluster.Item[StoredLedger]{Key: s.Key(ledger.Name), View: &StoredLedger{Ledger: &ledger.Ledger{Controller: text}}})
		if adopted, err := s.Adopt("ns"); adopted && err != nil {
			t.Errorf("adopted in spite of %v", err)
		}
		flags := s.flagsIn("ns")
		if err := flags.Settings.Normalize(); err != nil || len(flags.Defaults[replacementKey]) > maxReplacement+len(text) {
			t.Errorf("got %v, and a replacement of %d bytes", err, len(flags.Defaults[replacementKey]))
		}
	})
}
