package restarts

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

var identityFields = regexp.MustCompile(`"(pool|class|instance|node|bootID|launchedAt|beganAt|stopAt)": "[^"]*"`)

// aboutEntry gives a stored value the names and times of another restart, and changes nothing else.
func (b *bench) aboutEntry(stored json.RawMessage, entry ledger.Entry) string {
	b.T.Helper()
	var fields map[string]json.RawMessage
	data, err := json.Marshal(entry)
	b.Must(err)
	b.Must(json.Unmarshal(data, &fields))
	return identityFields.ReplaceAllStringFunc(string(stored), func(field string) string {
		name := identityFields.FindStringSubmatch(field)[1]
		return fmt.Sprintf("%q: %s", name, fields[name])
	})
}

// The fixture holds what release ada7bf9 had stored when it was killed at each stage. Never change it.
func TestAnUpgradeAtEachStepFinishesTheRestart(t *testing.T) {
	b := newBench(t)
	var old map[string]struct{ Entry, Record, Marks json.RawMessage }
	data, err := os.ReadFile("testdata/v1-steps.json")
	b.Must(err)
	b.Must(json.Unmarshal(data, &old))

	// The first process only brings the VMs and Nodes to those stages.
	run := b.start()
	all := b.holdAt(everyStage...)
	run.Kill()
	ctx, current := t.Context(), readLedger(b.Env)
	var entries []string
	for _, h := range all {
		stored, entry := old[h.stage.name], current.Restarts[h.m.Name]
		entries = append(entries, fmt.Sprintf("%q: %s", h.m.Name, b.aboutEntry(stored.Entry, entry)))
		b.Must(h.m.Update(ctx, func(m *machinev1.Machine) { m.Annotations[record.Annotation] = b.aboutEntry(stored.Record, entry) }))
		if stored.Marks != nil {
			b.Must(h.m.UpdateNode(ctx, withAnnotation(record.MarksAnnotation, string(stored.Marks))))
		}
	}
	b.Must(sandbox.Update(ctx, b.Control.Client, &corev1.ConfigMap{ObjectMeta: b.Named(ledger.Name)}, func(c *corev1.ConfigMap) {
		c.Data = map[string]string{"ledger": `{"version": 1, "restarts": {` + strings.Join(entries, ",") + `}}`}
	}))

	b.start()
	for _, h := range all {
		h.release()
	}
	for _, h := range all {
		h.expect(endedWell)
	}
}
