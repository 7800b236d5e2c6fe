package plan

import (
	"cmp"
	"slices"

	"github.com/userdata-scrubber/userdata-scrubber/internal/bootstrap"
	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// Guard is one reason not to restart a VM.
type Guard struct {
	Name  string
	Check func(Input) record.Verdict
}

var (
	pass    = record.Verdict{}
	unknown = record.Verdict{Result: record.Unknown}
)

// onNode makes a check unknown where there is no Node.
func onNode(check func(Input) record.Verdict) func(Input) record.Verdict {
	return func(in Input) record.Verdict {
		if in.Node == nil {
			return unknown
		}
		return check(in)
	}
}

func (in Input) firstFailure(guards []Guard) record.Verdict {
	for _, guard := range guards {
		if verdict := guard.Check(in); verdict.Result == record.Fail {
			return verdict
		}
	}
	return pass
}

// Check is a condition or a guard with its verdict.
type Check struct {
	Name string
	record.Verdict
}

// Checks returns all that Decide asks, in its order. It goes on past a failure, where Decide stops.
func Checks(in Input) []Check {
	read := verdictOf(in.ReadFailure)
	if in.VM == nil && in.ReadFailure.IsZero() {
		read = unknown
	}
	checks := []Check{{"PolicyValid", verdictOf(in.invalidPolicy())}, {"ClassUsable", verdictOf(in.Unusable)}}
	for _, condition := range bootstrap.Conditions {
		checks = append(checks, Check{condition.Name, condition.Check(in.Gate, in.Pair)})
	}
	checks = append(checks, Check{"VMReadable", read})
	if in.VM == nil || in.Policy.Err != nil || Remedy(in).Record.State == record.Scrubbed {
		return checks
	}
	if !in.VM.NeedsRestart {
		return append(checks, Check{"NotPaused", liveNotPaused(in)})
	}
	in.UnderWay = in.Machine.OwnRecord().UnderWay()
	for _, guard := range slices.Concat(Never, NotNow) {
		checks = append(checks, Check{guard.Name, guard.Check(in)})
	}
	return checks
}

func verdictOf(failure record.Outcome) record.Verdict {
	if failure.IsZero() {
		return pass
	}
	return record.Verdict{Result: record.Fail, Outcome: failure}
}

// Foresee is Decide for a report, which has read the VM where the controller reads it only if told to.
func Foresee(in Input) Plan {
	unread := in
	unread.VM = nil
	switch p := Decide(unread); {
	case p.Action != Read:
		return p
	case !in.ReadFailure.IsZero():
		return in.report(in.ReadFailure)
	}
	return Decide(in)
}

// IfEnforced says how the machine would be scrubbed if the mode were enforce: by Write, Wipe or Restart,
// not at all (Leave), or in a way that only a Read of the VM can tell. The outcome is what stands in the way, if anything.
func IfEnforced(in Input) (method Action, outcome record.Outcome) {
	in.Policy.Mode, in.DryRun = policy.Enforce, false
	in.Policy.Err = cmp.Or(in.Flaw, in.Policy.Err)
	if outcome = Decide(in).Record.Outcome; outcome.State == record.Waiting && outcome.Reason == record.Drift {
		outcome = record.Outcome{} // news, which does not stand in the way
	}
	switch stored := in.Machine.OwnRecord(); {
	case stored != nil && stored.State == record.Restarting:
		return Restart, stored.Outcome
	case in.Machine.RecordError != nil:
		return Leave, record.Outcome{Message: "The Machine is left alone while its record cannot be read."}
	case in.Policy.Err != nil:
		return Leave, outcome
	case !in.ReadFailure.IsZero():
		return Read, in.ReadFailure
	case in.Unusable.State == record.Skipped:
		return Leave, in.Unusable
	case in.VM == nil:
		return Read, outcome
	}
	// The remedy says how, even for a machine that must wait first.
	remedy := Remedy(in)
	if remedy.Method == "" {
		return Leave, remedy.Record.Outcome
	}
	return remedy.Method, outcome
}
