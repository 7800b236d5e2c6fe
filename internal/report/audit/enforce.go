package audit

import (
	"cmp"
	"context"
	"slices"

	"github.com/userdata-scrubber/userdata-scrubber/internal/drain"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/audit/report"
)

// judge fills in what enforcing would do. Pods are listed only if that is a restart somewhere.
func (a *auditor) judge(ctx context.Context) {
	var (
		fleet *plan.Fleet
		nodes []string
	)
	if a.source.Nodes.Synced() {
		fleet = a.source.Fleet()
	}
	for _, c := range a.Cases {
		c.Input.Fleet = fleet
		c.Row.Enforce = c.enforce(a.Thorough)
		if c.Row.Enforce.Action == report.Restart && c.Input.Node != nil {
			nodes = append(nodes, c.Input.Node.Name)
		}
	}
	if !a.Thorough && slices.ContainsFunc(a.Cases, func(c *Case) bool { return c.Row.Enforce.Action == report.Restart }) {
		a.Notes = append(a.Notes, "Stop protection, which would rule a restart out, was not checked. --thorough does that, with more calls for each VM.")
	}
	if len(nodes) == 0 {
		return
	}
	forecasts, err := drain.Survey(ctx, a.source.Target, nodes)
	if err != nil {
		a.failed("the evictions are unknown", err)
	}
	for _, c := range a.Cases {
		if forecast, surveyed := forecasts[c.Input.Machine.Node]; surveyed && c.Row.Enforce.Action == report.Restart {
			c.Input.Drain = &forecast
			c.Row.Enforce = c.enforce(a.Thorough)
			c.Row.Enforce.Evictions = &forecast.Pods
		}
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
