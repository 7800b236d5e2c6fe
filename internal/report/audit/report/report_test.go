package report

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/userdata"
)

func machine(name, pool string, enforce Enforce, findings ...Finding) Machine {
	m := Machine{
		Name: name, Namespace: "shoot--dev--a", Pool: pool, Provider: "AWS", Node: "node-" + name, Mode: "disabled", NodeChecks: Passed,
		Payload: Payload{Format: userdata.Shell, Size: new(9120), Digest: userdata.Digest([]byte(name))}, Enforce: enforce,
	}
	for _, finding := range findings {
		m.Add(Detail{Finding: finding, What: "something", Place: "userData, /var/lib/file"})
	}
	return m
}

// fleet repeats five machines, one of each sort.
func fleet(n int) *Report {
	var machines []Machine
	for i := range n {
		name := fmt.Sprint("m", i)
		m := []Machine{
			machine(name, "clean", Enforce{Action: None}),
			machine(name, "azure", Enforce{Action: None}),
			machine(name, "aws", Enforce{Action: Restart, Evictions: new(3)}, BootstrapToken),
			machine(name, "aws", Enforce{Action: Restart, Evictions: new(4), Outcome: record.Outcome{State: record.Waiting, Reason: record.Paused}}, Unreadable),
			machine(name, "gcp", Enforce{Action: Live}, PrivateKey, RerunsAtBoot),
		}[i%5]
		if m.Pool == "azure" {
			m.CustomData, m.Source, m.Caveats = Unknown, FromClass, []Caveat{ClassOnly}
		}
		machines = append(machines, m)
	}
	return New(time.Unix(0, 0), machines, nil, nil)
}

func printed(t *testing.T, r *Report, output Output) string {
	t.Helper()
	var out bytes.Buffer
	if err := r.Write(&out, output); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestMachinesInDangerComeFirstAndUnknownOnesAreNotClear(t *testing.T) {
	r := fleet(5)
	var got []string
	for _, m := range r.Machines {
		got = append(got, m.Name+" "+m.verdict())
	}
	want := []string{"m4 RerunsAtBoot,PrivateKey", "m2 BootstrapToken", "m3 Unreadable", "m1 unknown (ClassOnly)", "m0 none"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	if total := r.total(); total.Clear != 1 || total.Unknown != 2 {
		t.Errorf("got %+v", total)
	}
}

func TestAPoolSumsItsRestartsAndEvictions(t *testing.T) {
	want := Pool{Namespace: "shoot--dev--a", Name: "aws", Machines: 2, Exposed: 1, Unknown: 1, Restarts: 2, Evictions: new(7)}
	if got := fleet(5).Pools[1]; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
	partly := New(time.Time{}, []Machine{machine("a", "p", Enforce{Action: Restart}), machine("b", "p", Enforce{Action: Restart, Evictions: new(1)})}, nil, nil)
	if got := partly.Pools[0].Evictions; got != nil {
		t.Errorf("a sum with an unknown part is %d", *got)
	}
}

func TestEachOutputHoldsTheReport(t *testing.T) {
	for output, wants := range map[Output][]string{
		Table: {"restart (Paused)", "something (userData, /var/lib/file)", "1 live write and 2 restarts, which would evict 7 pods."},
		Wide:  {"node-m4", "PROVIDER-ID"},
		JSON:  {`"version": 1`, `"machine": "m4"`, `"findings": []`, `"customData": "unknown"`, `"evictions": 7`},
		CSV:   {"namespace,machine,pool,", ",live,,,,RerunsAtBoot PrivateKey,", ",class,,\"ClassOnly: "},
		HTML:  {`<rect class="exposed" x="0" width="1"`, `data-findings="RerunsAtBoot PrivateKey"`, "shell, from the class", "may be older"},
	} {
		text := printed(t, fleet(5), output)
		for _, want := range wants {
			if !strings.Contains(text, want) {
				t.Errorf("%s lacks %q:\n%s", output, want, text)
			}
		}
	}
}

func TestAnEmptyReportHasListsNotNulls(t *testing.T) {
	if text := printed(t, fleet(0), JSON); strings.Contains(text, "null") {
		t.Error(text)
	}
}

func TestThePageLoadsNothing(t *testing.T) {
	text := printed(t, fleet(5), HTML)
	for _, outside := range []string{"http:", "https:", "src=", "href=", "url(", "@import"} {
		if strings.Contains(text, outside) {
			t.Errorf("the page has %q", outside)
		}
	}
}

type brokenPipe struct{}

func (brokenPipe) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

func TestAFailedWriteIsReported(t *testing.T) {
	for _, output := range Outputs {
		if err := fleet(100).Write(brokenPipe{}, output); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("%s: %v", output, err)
		}
	}
}

func TestParseTakesAnyCaseAndListsTheChoices(t *testing.T) {
	if got, err := Parse(" rerunsatboot ", Findings); got != RerunsAtBoot || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := Parse("yaml", Outputs); err == nil || !strings.Contains(err.Error(), "table, wide, json, csv, html") {
		t.Errorf("got %v", err)
	}
}

// withText puts one text wherever a cluster's user or a cloud can.
func withText(text string) *Report {
	outcome := record.Outcome{State: record.State(text), Reason: record.Reason(text), Message: text}
	m := Machine{Name: text, Namespace: text, Pool: text, Provider: text, Node: text, ProviderID: text, OSImage: text, Mode: text, Outcome: outcome, Enforce: Enforce{Outcome: outcome}}
	m.Add(Detail{Finding: Unreadable, What: text, Place: text})
	return New(time.Time{}, []Machine{m}, []string{text}, []string{text})
}

var hostile = []string{
	`"><img src=x onerror=alert(1)></script>'`, "=1+1", " @SUM(1)", "a;-2", "\t=1", "%s %d",
	"\x1b[2J\r\nfake\trow", "\u009b2J\u202egnp\x7f\xff\U000e0041",
}

func FuzzOthersTextStaysText(f *testing.F) {
	for _, text := range hostile {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, plain := withText("x"+text), withText("x")
		for _, output := range Outputs {
			got, want := printed(t, r, output), printed(t, plain, output)
			// The narrow table wraps long text.
			addsLines := output != Table && strings.Count(got, "\n") != strings.Count(want, "\n")
			if addsLines || strings.ContainsFunc(got, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
				t.Errorf("%s passes a control character on: %q", output, got)
			}
			for _, mark := range []string{"<", ">", `"`} {
				if output == HTML && strings.Count(got, mark) != strings.Count(want, mark) {
					t.Errorf("the text adds markup: %s", got)
				}
			}
		}
		var back Report
		if err := json.Unmarshal([]byte(printed(t, r, JSON)), &back); err != nil || back.Machines[0].Name != string([]rune("x"+text)) {
			t.Errorf("JSON gives back %+v, %v", back.Machines, err)
		}
		rows, err := csv.NewReader(strings.NewReader(printed(t, withText(text), CSV))).ReadAll()
		if err != nil || len(rows) != 2 {
			t.Fatalf("CSV gives back %q, %v", rows, err)
		}
		for cell := range strings.SplitSeq(strings.Join(rows[1], ";"), ";") {
			if strings.IndexAny(strings.TrimSpace(cell), "=+-@") == 0 {
				t.Errorf("%q is a formula", cell)
			}
		}
	})
}

func BenchmarkWrite(b *testing.B) {
	r := fleet(5000)
	for _, output := range Outputs {
		b.Run(string(output), func(b *testing.B) {
			for b.Loop() {
				if err := r.Write(io.Discard, output); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
