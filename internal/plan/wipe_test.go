package plan

import (
	"strings"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

func refetched(vm *Observation) *Observation {
	vm.Refetched = true
	return vm
}

func TestNodeWipe(t *testing.T) {
	off := func(in *Input) { in.NodeWipe = false }
	stored := func(in *Input, r record.Record) { in.Machine.Record = &r }
	wipedEarlier := func(in *Input) {
		in.Wiped = true
		stored(in, Decide(*in).Record)
		in.Wiped = false
	}
	for name, test := range map[string]struct {
		vm            *Observation
		change        func(*Input)
		want, message string
	}{
		"the write comes first":         {refetched(gcp(script)), func(*Input) {}, "Write", ""},
		"then the wipe":                 {refetched(gcp("")), func(*Input) {}, "Wipe", ""},
		"no wipe without the restart":   {refetched(aws(script)), func(in *Input) { in.Policy.Restart = policy.Never }, "Skipped/RestartForbidden", ""},
		"not set up":                    {refetched(aws("")), off, "Scrubbed/AlreadyClean", "nodeWipe.enabled"},
		"it would not last":             {gcp(""), func(*Input) {}, "Scrubbed/AlreadyClean", "would not last"},
		"a dry run":                     {refetched(aws("")), func(in *Input) { in.DryRun = true }, "WouldScrub/Live", "wiped"},
		"anyone's pause":                {azure(""), func(in *Input) { in.Ledger.Pause("uninstall", noon) }, "Waiting/Paused", "uninstall"},
		"once is enough":                {refetched(gcp("")), wipedEarlier, "Scrubbed/GuestCopiesWiped", ""},
		"again after a further write":   {refetched(gcp("")), func(in *Input) { wipedEarlier(in); in.Wrote = true }, "Wipe", ""},
		"but not where no boot fetches": {azure(""), func(in *Input) { wipedEarlier(in); in.Wrote = true }, "Scrubbed/GuestCopiesWiped", ""},
		"a restart leaves the wipe due": {nil, func(in *Input) { stored(in, in.Restarted("")) }, "Read", ""},
		"unless it is off":              {nil, func(in *Input) { off(in); stored(in, in.Restarted("")) }, "Leave", "nodeWipe.enabled"},
		"turning it on":                 {nil, func(in *Input) { off(in); stored(in, in.Restarted("")); in.NodeWipe = true }, "Read", ""},
		"concerns no pool that keeps its copies": {nil, func(in *Input) {
			in.NodeWipe, in.Policy.GuestCopies = false, policy.Keep
			stored(in, in.Restarted(""))
			in.NodeWipe = true
		}, "Leave", ""},
	} {
		t.Run(name, func(t *testing.T) {
			in := ready(test.vm)
			in.NodeWipe, in.Policy.GuestCopies = true, policy.Wipe
			test.change(&in)
			if p := Decide(in); summary(p) != test.want || !strings.Contains(p.Record.Message, test.message) {
				t.Errorf("got %s (%s), want %s with %q", summary(p), p.Record.Message, test.want, test.message)
			}
		})
	}
}
