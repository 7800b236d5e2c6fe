// Package plan decides what happens next to one machine. It is pure: the
// controller, a dry run, audit and explain all call it, so they cannot disagree.
package plan

import (
	"fmt"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/bootstrap"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/drain"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/userdata"
)

// Input is all that a decision rests on. A guard whose input is nil is unknown.
type Input struct {
	Settings
	bootstrap.Pair
	Now        time.Time
	Policy     policy.Policy
	Deployment *view.Deployment
	// Flaw names the Machine, class or MachineDeployment that could not be read in full.
	Flaw error
	// Unusable says why the Machine's class gives no way to its VM.
	Unusable record.Outcome
	// BootstrappedAt is since when the gate has held without a break.
	BootstrappedAt time.Time

	// VM is nil until the cloud has been read.
	VM *Observation
	// ReadFailure says why the cloud was asked in vain. Only the reports set it.
	ReadFailure record.Outcome
	// Recheck asks for the VM to be read even though the record is final.
	Recheck bool
	// Wrote and Wiped say what this process has done since the record was stored.
	Wrote, Wiped bool

	Ledger *ledger.Ledger
	// LedgerError says why the ledger cannot be read.
	LedgerError error
	Fleet       *Fleet
	Drain       *drain.Forecast
	// UnderWay is set when a restart asks whether it may go on.
	UnderWay bool
}

// Action is what the caller should do.
type Action string

// The actions.
const (
	// Leave means that the record, or the lack of one, stands.
	Leave Action = "Leave"
	// Forget removes the record of a machine that opted out.
	Forget Action = "Forget"
	// Report stores Plan.Record.
	Report Action = "Report"
	// Read asks for Input.VM.
	Read Action = "Read"
	// DryRun tries the permissions, then reports.
	DryRun  Action = "DryRun"
	Write   Action = "Write"
	Wipe    Action = "Wipe"
	Restart Action = "Restart"
)

// Plan is a decision.
type Plan struct {
	Action Action
	// Method is what the VM needs: Write, Wipe, Restart, or nothing. It is set even where a guard holds it back for now.
	Method Action
	// Record is what to store for Report and DryRun, and what stands for Leave. For Wipe it has only the scrub so far.
	Record record.Record
	// Values are what Write and Restart put in the slots.
	Values map[cloud.SlotName][]byte
	// RetryAt is when time alone may change the decision.
	RetryAt time.Time
}

// Decide returns the next action for a machine with no restart under way, or for one that asks with UnderWay.
func Decide(in Input) Plan {
	stored := in.Machine.OwnRecord()
	switch {
	case in.Machine.RecordError != nil:
		return Plan{Action: Leave}
	case stored.NodeLost():
		// Only this record tells when the node is back, so it outlasts an opt-out and a resume.
		return Plan{Action: Leave, Record: *stored}
	case !in.Policy.OptedIn():
		return in.optedOut()
	case !in.UnderWay && stored != nil && stored.Restart != nil && in.halted():
		return Plan{Action: Leave, Record: *stored}
	case in.Policy.Err != nil:
		return in.report(in.invalidPolicy())
	}
	if p, lapsed := in.lapse(); lapsed {
		return p
	}
	switch final := in.final(stored); {
	case final && Rechecked(stored) && !in.Wrote && !in.Wiped:
		return in.recheck(*stored)
	case final && in.VM == nil && !in.Recheck:
		return Plan{Action: Leave, Record: *stored}
	case in.Machine.Shortage > 0:
		return in.report(record.Outcomef(record.Failed, record.AnnotationsFull,
			"The Machine's annotations leave no room for the record, so nothing was touched. Shorten them by %d bytes.", in.Machine.Shortage))
	case !in.Unusable.IsZero():
		return in.report(in.Unusable)
	}
	if gate := in.Gate.Check(in.Pair); gate.Result == record.Fail {
		return in.report(gate.Outcome)
	}
	if settled := in.BootstrappedAt.Add(in.Settle); settled.After(in.Now) {
		return in.settling(settled)
	}
	p := Plan{Action: Restart, Method: Restart}
	switch {
	case in.VM != nil:
		p = Remedy(in)
	case !in.UnderWay:
		return in.readOrPause()
	default:
		// A drain needs no cloud call: the VM is read again before its stop.
		if verdict := in.firstFailure(Never); verdict.Result == record.Fail {
			return in.report(verdict.Outcome)
		}
	}
	switch {
	case p.Method == "":
		return p
	case in.DryRun || in.Policy.Mode == policy.DryRun:
		return in.dryRun(p)
	case p.Method == Wipe && in.NodeWipe:
		return in.nodeWipe(p)
	case p.Method == Restart:
		if verdict := in.firstFailure(NotNow); verdict.Result == record.Fail {
			held := in.hold(verdict)
			held.Method = Restart
			return held
		}
	case liveNotPaused(in).Result == record.Fail:
		return in.ReportLive(p, liveNotPaused(in).Outcome)
	}
	return p
}

func (in Input) invalidPolicy() record.Outcome {
	if in.Policy.Err == nil {
		return record.Outcome{}
	}
	if in.Flaw != nil {
		return record.Outcomef(record.Failed, record.InvalidObject, "%v. Nothing was touched, since that may hide a setting. Labels and annotations need values in quotes.", in.Flaw)
	}
	return record.Outcomef(record.Failed, record.InvalidPolicy, "Nothing was touched. Correct the annotations under %s: %v.", record.Prefix, in.Policy.Err)
}

func (in Input) halted() bool {
	if in.Ledger == nil {
		return in.LedgerError != nil
	}
	_, halted := in.Ledger.Halts[in.Machine.Name]
	return halted
}

func (in Input) optedOut() Plan {
	stored := in.Machine.OwnRecord()
	switch {
	case in.Machine.Record == nil && in.Machine.StateLabel == "":
		return Plan{Action: Leave}
	case stored == nil || stored.Scrub == nil || stored.Drifted():
		return Plan{Action: Forget}
	case stored.State == record.Scrubbed:
		return Plan{Action: Leave, Record: *stored}
	}
	return in.report(record.Outcomef(record.Scrubbed, stored.Scrub.Reason, "The userdata was scrubbed before the machine opted out."))
}

func (in Input) settling(until time.Time) Plan {
	p := in.report(record.Outcomef(record.Waiting, record.Settling, "The node has bootstrapped, and must stay so for %s.", in.Settle))
	// A new process settles every machine again, which is no reason to rewrite what it had got to.
	if stored := in.Machine.OwnRecord(); stored != nil && !bootstrap.Explains(stored.Reason) {
		p = Plan{Action: Leave, Record: *stored}
	}
	p.RetryAt = until
	return p
}

func (in Input) dryRun(p Plan) Plan {
	verb := "blanked"
	if in.Policy.Replacement != "" {
		verb = "replaced"
	}
	reason, what, hold := record.Live, "the userdata would be "+verb+" while the VM runs", ""
	switch p.Method {
	case Restart:
		reason, what = record.WithRestart, "the node would be drained, and the VM stopped and started, for its userdata to be "+verb
		if verdict := in.firstFailure(NotNow); verdict.Result == record.Fail {
			hold = fmt.Sprintf(" At present it would wait for %s: %s", verdict.Reason, verdict.Message)
		}
	case Wipe:
		what = "the guest's copies would be wiped while the VM runs"
	}
	p.Action, p.Record = DryRun, in.Conclude(record.Outcomef(record.WouldScrub, reason, "Dry run: %s. Set mode: enforce, and run without --dry-run, to do it.%s", what, hold))
	return p
}

func (in Input) report(outcome record.Outcome) Plan {
	return Plan{Action: Report, Record: in.Conclude(outcome)}
}

// Conclude returns the record of an outcome, with what must outlive the one before.
func (in Input) Conclude(outcome record.Outcome) record.Record {
	r := record.Record{Outcome: outcome, Instance: in.Machine.ProviderID, Time: record.Stamp(in.Now)}
	if in.VM != nil {
		r.Settings = in.settingsDigest(outcome.State)
	}
	stored := in.Machine.OwnRecord()
	if stored == nil {
		return r
	}
	r.Scrub, r.Writing = stored.Scrub, stored.Writing
	if outcome.State != record.Scrubbed {
		r.DrainFailures, r.NotBefore, r.BlockedBy = stored.DrainFailures, stored.NotBefore, stored.BlockedBy
	}
	if stored.State == outcome.State && stored.Reason == outcome.Reason {
		r.Time = stored.Time
	}
	return r
}

// settingsDigest digests what a final state depends on besides the VM. It is stored, so
// a change to it makes the next release read every VM once more.
func (in Input) settingsDigest(state record.State) string {
	p, m := in.Policy, in.Machine
	text := fmt.Appendf(nil, "%s %s", p.GuestCopies, p.Digest())
	if in.wipesOnNode() {
		text = append(text, " node"...)
	}
	switch state {
	case record.Scrubbed:
	case record.Skipped, record.WouldScrub:
		text = fmt.Appendf(text, " %d %s %t %s %s %s %s %t %s", userdata.RulesVersion, p.Mode, in.DryRun, p.Restart, p.Risks, m.Class, m.HealthTimeout, m.NoHealthTimeout, in.RestartTimeout)
		text = fmt.Appendf(text, " %s %t", p.MinAge, in.Deployment != nil && in.Deployment.PreservesFailed)
	default:
		return ""
	}
	const length = 16
	digest := Digest(text)
	return digest[len(digest)-length:]
}
