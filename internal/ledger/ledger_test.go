package ledger_test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// The Machines of the fixture: one is stopped, and the node of the other did not come back.
const (
	stopped = "shoot--dev--demo-web-z1-00003"
	lost    = "shoot--dev--demo-batch-z1-00001"
)

// fixture returns what a release wrote in a run in the sandbox. Never change it: add a folder for a new version.
func fixture(t testing.TB) string {
	t.Helper()
	data, err := os.ReadFile("testdata/v1/ledger.json")
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(data))
}

func parse(t *testing.T, text string) *ledger.Ledger {
	t.Helper()
	l, err := ledger.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func TestVersion1IsReadWhole(t *testing.T) {
	for name, text := range map[string]string{"as written": fixture(t), "saved with CRLF": strings.ReplaceAll(fixture(t), "\n", "\r\n")} {
		t.Run(name, func(t *testing.T) {
			l := parse(t, text)
			if entry := l.Restarts[stopped]; entry.Step != record.Write || entry.StopAt.IsZero() || entry.Instance == "" || !l.Restarting(entry.Node) {
				t.Errorf("the restart was read as %+v", entry)
			}
			if machine, halt, halted := l.HaltOf("batch"); !halted || machine != lost || !halt.HoldsSlot {
				t.Errorf("the halt was read as %s %+v", machine, halt)
			}
			if l.Pauses[ledger.Operator].IsZero() {
				t.Errorf("the pauses were read as %v", l.Pauses)
			}
			if again, err := l.Encode(); err != nil || again != fixture(t) {
				t.Errorf("written back as\n%s (%v)", again, err)
			}
		})
	}
}

func TestPlaces(t *testing.T) {
	for _, tc := range []struct {
		name   string
		change func(*ledger.Ledger)
		places int
		halted []string
	}{
		{"a restart and a lost node each hold one", func(*ledger.Ledger) {}, 2, []string{"batch"}},
		{"resuming the pool frees the lost node's", func(l *ledger.Ledger) { l.Resume("batch") }, 1, nil},
		{"resuming another pool frees none", func(l *ledger.Ledger) { l.Resume("web") }, 2, []string{"batch"}},
		{"a halt whose node is back holds none", func(l *ledger.Ledger) { l.Halts[lost] = ledger.Halt{Pool: "batch"} }, 1, []string{"batch"}},
		{
			"a bad restart that is still ending holds only one",
			func(l *ledger.Ledger) { l.Halts[stopped] = ledger.Halt{Pool: "web", HoldsSlot: true} },
			2, []string{"batch", "web"},
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			l := parse(t, fixture(t))
			tc.change(l)
			if l.SlotsTaken() != tc.places || !slices.Equal(l.HaltedPools(), tc.halted) {
				t.Errorf("places %v and halted pools %v, want %v and %v", l.SlotsTaken(), l.HaltedPools(), tc.places, tc.halted)
			}
		})
	}
}

func TestAnEmptiedLedgerCanBeUsed(t *testing.T) {
	for _, text := range []string{"", " \r\n", `{"version":1}`, `{"version":1,"pauses":null}`} {
		l := parse(t, text)
		l.Pause(ledger.Operator, time.Now())
		if len(l.Pauses) != 1 || l.SlotsTaken() > 0 {
			t.Errorf("%q became %+v", text, l)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for _, tc := range []struct{ name, text, want string }{
		{"a later version", strings.Replace(fixture(t), `"version": 1`, `"version": 3`, 1), "upgrade userdata-scrubber"},
		{"a comma left by an edit", `{"version":1,"halts":{},}`, "not valid JSON"},
		{"a list for a map", `{"version":1,"halts":[]}`, "not in format version 1"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			l, err := ledger.Parse(tc.text)
			if l != nil || err == nil || !strings.Contains(err.Error(), tc.want) || !strings.Contains(err.Error(), "ConfigMap "+ledger.Name) {
				t.Errorf("got %+v and the error %v, want one that names the ConfigMap and says %q", l, err, tc.want)
			}
		})
	}
}

func FuzzParse(f *testing.F) {
	f.Add(fixture(f))
	f.Add(`{"version":1,"restarts":{"a":null},"halts":{"a":{"holdsPlace":true}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		l, err := ledger.Parse(text)
		if err != nil {
			return
		}
		if l.Pauses == nil || l.Restarts == nil || l.Halts == nil {
			t.Fatalf("a map is nil: %+v", l)
		}
		first, err := l.Encode()
		if err != nil {
			return // Go reads zone offsets that it refuses to write
		}
		again := parse(t, first)
		if second, err := again.Encode(); err != nil || second != first || again.SlotsTaken() != l.SlotsTaken() {
			t.Errorf("%s became %s (%v)", first, second, err)
		}
	})
}
