package audit

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/userdata-scrubber/userdata-scrubber/internal/drain"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/audit/report"
)

// judge fills in what enforcing would do. Pods are listed only if that is a restart somewhere.
func (a *auditor) judge(ctx context.Context) {
	restarts := func(c *Case) bool { return c.Row.Enforce.Action == report.Restart }
	reader, missing := drain.NewReader(ctx, a.source.Target, true), map[string]bool{}
	reader.ManyNodes = len(a.Cases) > 1
	for _, c := range a.Cases {
		if a.source.Nodes.Synced() {
			c.Input.Fleet = a.source.Fleet()
		}
		if c.Row.Enforce = c.enforce(a.Thorough); !restarts(c) || c.Input.Node == nil {
			continue
		}
		if forecast := reader.Forecast(plan.DrainOf(c.Input)); reader.Err == nil {
			c.Input.Drain = forecast
			c.Row.Enforce = c.enforce(a.Thorough)
			c.Row.Enforce.Evictions = &forecast.Pods
			for _, right := range forecast.Missing {
				missing[right] = true
			}
		}
	}
	if !a.Thorough && slices.ContainsFunc(a.Cases, restarts) {
		a.Notes = append(a.Notes, "Stop protection, which would rule a restart out, was not checked. --thorough does that, with more calls for each VM.")
	}
	if len(missing) > 0 {
		a.Notes = append(a.Notes, "Some checks of the drains are unknown, for want of these rights in the target cluster: "+strings.Join(slices.Sorted(maps.Keys(missing)), ", ")+".")
	}
	if reader.Err != nil {
		a.failed("the evictions are unknown", reader.Err)
	}
}

var actions = map[plan.Action]report.Enforce{
	plan.Leave: {Action: report.None},
	plan.Read:  {Action: report.UnknownAction},
	plan.Write: {Action: report.Live, Outcome: record.Outcomef(record.WouldScrub, record.Live, "The userdata would be overwritten while the VM runs.")},
	plan.Wipe:  {Action: report.Live, Outcome: record.Outcomef(record.WouldScrub, record.Live, "The guest's copies would be wiped while the VM runs.")},
	plan.Restart: {Action: report.Restart, Outcome: record.Outcomef(record.WouldScrub, record.WithRestart,
		"The node would be drained, and the VM stopped, overwritten and started.")},
}

// ruledOut are the recorded reasons that only a thorough audit would find for itself, with what each prevents.
var ruledOut = map[record.Reason]plan.Action{record.NoGuestAgent: plan.Wipe, record.StopProtected: plan.Restart, record.MayNotStart: plan.Restart}

// enforce asks the plan as if the mode were enforce, and the other settings as they are.
func (c *Case) enforce(thorough bool) report.Enforce {
	method, outcome := plan.IfEnforced(c.Input)
	if !thorough && method == ruledOut[c.Row.Reason] {
		method, outcome = plan.Leave, c.Row.Outcome
	}
	result := actions[method]
	result.Outcome = cmp.Or(outcome, result.Outcome)
	return result
}
