package plan

import (
	"strings"

	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// notPaused is the guard of a restart, which anyone's pause holds back.
func notPaused(in Input) record.Verdict {
	switch {
	case in.LedgerError != nil:
		return waiting(record.Paused, "Nothing is changed while the ledger, which may hold a pause, cannot be read. %v.", in.LedgerError)
	case in.Ledger == nil:
		return unknown
	case len(in.Ledger.Pauses) == 0:
		return pass
	case !in.Ledger.StopsAll():
		return waiting(record.Paused, "Restarts are paused by gardener, until the shoot is awake and reconciled.")
	}
	return waiting(record.Paused, "Every change is paused by %s. `userdata-scrubber resume` lifts an operator's pause.", strings.Join(in.Ledger.Holders(), " and "))
}

// liveNotPaused is the guard of a live write or a wipe, which Gardener's pause lets through.
func liveNotPaused(in Input) record.Verdict {
	if in.Ledger != nil && !in.Ledger.StopsAll() {
		return pass
	}
	return notPaused(in)
}

// readOrPause asks for the VM, unless all that could come of it is a change that is paused.
// A change that may have been sent is still read back, and a final record is not given up unseen.
func (in Input) readOrPause() Plan {
	stored := in.Machine.OwnRecord()
	needed := in.DryRun || in.Policy.Mode == policy.DryRun || in.Recheck || in.Wrote || in.Wiped || in.writing() != nil ||
		stored != nil && (stored.State == record.Scrubbed || stored.State == record.Skipped)
	if verdict := liveNotPaused(in); verdict.Result == record.Fail && !needed {
		return in.hold(verdict)
	}
	return Plan{Action: Read}
}
