package plan

import (
	"errors"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

func TestWhatEachPauseHolds(t *testing.T) {
	by := func(holder ledger.Holder, edits ...func(*Input)) func(*Input) {
		return func(in *Input) {
			in.Ledger.Pause(holder, noon)
			for _, edit := range edits {
				edit(in)
			}
		}
	}
	stored := func(r record.Record) func(*Input) {
		return func(in *Input) { r.Instance, in.Machine.Record = in.Machine.ProviderID, &r }
	}
	wipe := func(in *Input) { in.Policy.GuestCopies = policy.Wipe }
	wrote := func(in *Input) { in.Wrote = true }
	check(t, map[string]decision{
		"a live write":                   {gcp(script), by(ledger.Operator), "Waiting/Paused"},
		"a wipe":                         {azure(""), by(ledger.Operator, wipe), "Waiting/Paused"},
		"under any other name":           {gcp(script), by("upgrade"), "Waiting/Paused"},
		"beside Gardener's":              {gcp(script), by(ledger.Gardener, by(ledger.Operator)), "Waiting/Paused"},
		"an unreadable ledger":           {gcp(script), func(in *Input) { in.Ledger, in.LedgerError = nil, errors.New("x") }, "Waiting/Paused"},
		"no read for a change":           {nil, by(ledger.Operator), "Waiting/Paused"},
		"a dry run is read":              {nil, by(ledger.Operator, func(in *Input) { in.DryRun = true }), "Read"},
		"a sent write is read":           {nil, by(ledger.Operator, wrote), "Read"},
		"an announced write is read":     {nil, by(ledger.Operator, stored(record.Record{Writing: new("")})), "Read"},
		"a scrub is not given up unseen": {nil, by(ledger.Operator, stored(record.Record{Outcome: record.Outcome{State: record.Scrubbed}})), "Read"},
		"a sent write is recorded":       {gcp("# blank"), by(ledger.Operator, wrote), "Scrubbed/Blanked"},
		"a lost write is not sent again": {gcp(script), by(ledger.Operator, wrote), "Waiting/Paused"},
		"Gardener's: a read":             {nil, by(ledger.Gardener), "Read"},
		"Gardener's: a live write":       {gcp(script), by(ledger.Gardener), "Write"},
		"Gardener's: a wipe":             {azure(""), by(ledger.Gardener, wipe), "Wipe"},
		"Gardener's: a restart":          {aws(script), by(ledger.Gardener), "Waiting/Paused"},
	})
}
