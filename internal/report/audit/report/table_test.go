package report

import (
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// longNamed has the longest names that Gardener gives, and every finding and caveat.
func longNamed(namespace string) Machine {
	waiting := record.Outcome{State: record.Waiting, Reason: record.AgentAnnotationMissing}
	m := machine(namespace+"-worker-pool-abc-z10-7c9d4f-x2k8p", "worker-pool-abc", Enforce{Action: Restart, Outcome: waiting}, Findings...)
	m.Namespace, m.Outcome, m.Caveats = namespace, waiting, []Caveat{ClassOnly, RerunUnknown}
	m.Add(Detail{Finding: PrivateKey, What: "private key", Place: "/" + strings.Repeat("ü", 199)})
	return m
}

func TestTheTableFitsWithGardenersLongestNames(t *testing.T) {
	one, other := longNamed("shoot--my-project--my-cluster1"), longNamed("shoot--my-project--my-cluster2")
	for name, machines := range map[string][]Machine{"one shoot": {one}, "a seed": {one, other}} {
		t.Run(name, func(t *testing.T) {
			text := printed(t, New(time.Time{}, machines, nil, []string{strings.Repeat("a long note ", 30)}), Table)
			for line := range strings.SplitSeq(text, "\n") {
				if utf8.RuneCountInString(line) > 120 {
					t.Errorf("too wide: %s", line)
				}
			}
			for _, word := range append(Names(Findings), one.Name, one.Pool, string(one.Reason), string(RerunUnknown)) {
				if !strings.Contains(text, word) {
					t.Errorf("%s is not whole in:\n%s", word, text)
				}
			}
			if n := strings.Count(text, "ü"); n != 199 {
				t.Errorf("%d of a long path's 199 letters are left", n)
			}
		})
	}
}

func TestTheTableNamesTheNamespaceWhereTheMachinesNameDoesNot(t *testing.T) {
	a, b := machine("m", "p", Enforce{}), machine("m", "p", Enforce{})
	b.Namespace = "other"
	if text := printed(t, New(time.Time{}, []Machine{a, b}, nil, nil), Table); !strings.HasPrefix(text, "NAMESPACE") {
		t.Error(text)
	}
}

func TestOutdatedScriptsThatRerunComeFirstAndAreCounted(t *testing.T) {
	withSlots := func(name string, slots ...Slot) Machine {
		m := machine(name, name, Enforce{}, RerunsAtBoot)
		m.Slots = slots
		return m
	}
	outdated := Payload{Outdated: new(true)}
	r := New(time.Time{}, []Machine{
		withSlots("a-current", Slot{Reruns: true, Payload: Payload{Outdated: new(false)}}),
		withSlots("b-another-slot-reruns", Slot{Reruns: true}, Slot{Payload: outdated}),
		withSlots("c-outdated", Slot{Reruns: true, Payload: outdated}),
	}, nil, nil)
	if r.Machines[0].Name != "c-outdated" || r.Pools[0].Name != "c-outdated" || r.total().OutdatedReruns != 1 {
		t.Errorf("got %+v", r)
	}
	if slices.ContainsFunc([]Output{Table, Wide, HTML}, func(output Output) bool {
		return !strings.Contains(printed(t, r, output), "3 would rerun userdata at boot (1 outdated)")
	}) {
		t.Error("a summary lacks the count")
	}
}
