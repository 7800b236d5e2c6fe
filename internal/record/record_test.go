package record_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// fixture returns what a release wrote in a run in the sandbox. Clusters hold
// such values for years, so never change one: add a folder for a new version.
func fixture(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", "v1", name+".json"))
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(data))
}

var fixtures = []struct {
	name     string
	state    record.State
	reason   record.Reason
	underWay bool
	// holds checks what a later process acts on.
	holds func(*record.Record) bool
}{
	{"scrubbed", record.Scrubbed, record.Blanked, false, func(r *record.Record) bool {
		return r.Settings != "" && r.Scrub.Content != nil && *r.Scrub.Content == ""
	}},
	{"skipped", record.Skipped, record.SpotInstance, false, func(r *record.Record) bool { return r.Settings != "" && r.Scrub == nil }},
	{"waiting", record.Waiting, record.DrainBlocked, false, func(r *record.Record) bool {
		return r.DrainFailures == 1 && r.NotBefore.Sub(r.Time) == 15*time.Second
	}},
	{"failed", record.Failed, record.RestartFailed, false, func(r *record.Record) bool { return r.Restart.NodeLost && r.Restart.Written != nil }},
	{"restarting", record.Restarting, record.Write, true, func(r *record.Record) bool {
		return r.Restart.Step == record.Write && r.Restart.StopAt.After(r.Restart.BeganAt) && r.Restart.BootID != "" && r.Restart.Written == nil
	}},
}

func TestVersion1RecordsAreReadWhole(t *testing.T) {
	for _, tc := range fixtures {
		t.Run(tc.name, func(t *testing.T) {
			text := fixture(t, tc.name)
			r, err := record.Parse(text)
			if err != nil {
				t.Fatal(err)
			}
			if r.State != tc.state || r.Reason != tc.reason || r.UnderWay() != tc.underWay || !tc.holds(r) {
				t.Errorf("read as %+v", r)
			}
			if again, err := r.Encode(); err != nil || again != text {
				t.Errorf("written back as\n%s (%v), want\n%s", again, err, text)
			}
		})
	}
}

func TestVersion1MarksAreReadWhole(t *testing.T) {
	text := fixture(t, "marks")
	marks, err := record.Decode[record.Marks](text)
	if err != nil {
		t.Fatal(err)
	}
	if !marks.Cordoned || marks.ScaleDownDisabled == nil || *marks.ScaleDownDisabled != "false" {
		t.Errorf("read as %+v", marks)
	}
	if again, err := marks.Encode(); err != nil || again != text {
		t.Errorf("written back as %s (%v), want %s", again, err, text)
	}
}

func TestParseRefuses(t *testing.T) {
	for _, tc := range []struct{ name, text, want string }{
		{"a later version", strings.Replace(fixture(t, "restarting"), `"version":1`, `"version":3`, 1), "upgrade userdata-scrubber"},
		{"a later version of another shape", `{"version":3,"state":{"name":"Scrubbed"}}`, "format version 3 is from a later release"},
		{"no version", `{"state":"Scrubbed"}`, "format version 0 does not exist"},
		{"null", `null`, "format version 0 does not exist"},
		{"a field of the wrong type", `{"version":1,"restart":"Stop"}`, "not in format version 1"},
		{"half a record", fixture(t, "scrubbed")[:40], "not valid JSON"},
		{"nothing", "", "not valid JSON"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r, err := record.Parse(tc.text)
			if r != nil || err == nil || !strings.Contains(err.Error(), tc.want) || !strings.Contains(err.Error(), record.Annotation) {
				t.Errorf("got %+v and the error %v, want one that names the annotation and says %q", r, err, tc.want)
			}
		})
	}
}

func TestVersion2IsReadWholeAndWrittenOnlyWhereNeeded(t *testing.T) {
	text := fixture(t, "../v2/drift")
	r, err := record.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	if again, err := r.Encode(); err != nil || again != text || !r.Drifted() {
		t.Errorf("written back as\n%s (%v), want\n%s", again, err, text)
	}
	if r.Scrub.Drifted = false; r.Format() != 1 {
		t.Errorf("a record without drift is in format %d", r.Format())
	}

	text = fixture(t, "../v2/marks")
	marks, err := record.Decode[record.Marks](text)
	if err != nil {
		t.Fatal(err)
	}
	if again, err := marks.Encode(); err != nil || again != text || !marks.Excluded {
		t.Errorf("written back as %s (%v), want %s", again, err, text)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range fixtures {
		f.Add(fixture(f, seed.name))
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := record.Parse(text)
		if err != nil {
			return
		}
		if r.Version < record.FirstVersion || r.Version > record.Version {
			t.Fatalf("version %d was accepted", r.Version)
		}
		first, err := r.Encode()
		if err != nil {
			return // Go reads zone offsets that it refuses to write
		}
		again, err := record.Parse(first)
		if err != nil {
			t.Fatalf("cannot read what was written: %v", err)
		}
		if second, err := again.Encode(); err != nil || second != first || again.UnderWay() != r.UnderWay() {
			t.Errorf("%s became %s (%v)", first, second, err)
		}
	})
}
