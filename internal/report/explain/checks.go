package explain

import (
	"github.com/userdata-scrubber/userdata-scrubber/internal/bootstrap"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/audit/report"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

// checks lists the plan's own conditions and guards. It goes on past one that fails, where the plan stops.
func (e explanation) checks() {
	in := e.Input
	e.out.Row("CHECK", "RESULT", "WHY")
	if in.Policy.Err != nil {
		e.result("PolicyValid", record.Outcomef(record.Failed, record.InvalidPolicy, "%v", in.Policy.Err))
	} else {
		e.result("PolicyValid", record.Outcome{})
	}
	e.check("ClassUsable", e.source.Classes.Synced(), func() record.Outcome { return in.Unusable })
	for _, condition := range bootstrap.Conditions {
		e.check(condition.Name, e.canJudge(condition), func() record.Outcome { return condition.Unmet(in.Gate, in.Pair) })
	}
	e.check("VMReadable", in.VM != nil || e.ReadError != nil, e.readOutcome)
	if in.VM == nil || !in.VM.NeedsRestart || in.Policy.Err != nil || e.Row.Enforce.State == record.Scrubbed {
		return
	}
	in.UnderWay = e.Row.State == record.Restarting
	for _, guard := range plan.Never {
		e.check(guard.Name, e.hasInput(guard), func() record.Outcome { return guard.Unmet(in) })
	}
	for _, guard := range plan.NotNow {
		e.check(guard.Name, in.Node != nil && e.hasInput(guard), func() record.Outcome { return guard.Unmet(in) })
	}
}

func (e explanation) canJudge(condition bootstrap.Condition) bool {
	switch condition.Name {
	case "NodeExists":
		return e.source.Nodes.Synced()
	case "SameInstance":
		return e.Input.Node != nil && e.Input.Unusable.IsZero()
	}
	return !condition.AboutNode || e.Input.Node != nil
}

// hasInput is false for a guard that the plan lets pass only because it has nothing to judge by.
func (e explanation) hasInput(guard plan.Guard) bool {
	switch guard.Name {
	case "NotControlPlane":
		return e.Input.Node != nil
	case "NotPaused", "PoolNotHalted", "PlaceFree":
		return e.Input.Ledger != nil
	case "DrainCanFinish":
		return e.Input.Drain != nil
	}
	return true
}

func (e explanation) readOutcome() record.Outcome {
	if e.ReadError == nil {
		return record.Outcome{}
	}
	return provider.Trouble(e.ReadError)
}

func (e explanation) check(name string, known bool, unmet func() record.Outcome) {
	if known {
		e.result(name, unmet())
	} else {
		e.out.Row(name, report.Unknown, "-")
	}
}

func (e explanation) result(name string, unmet record.Outcome) {
	if unmet.IsZero() {
		e.out.Row(name, "pass", "-")
	} else {
		e.out.Row(name, "FAIL", string(unmet.Reason)+": "+unmet.Message)
	}
}
