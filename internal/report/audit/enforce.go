package audit

import (
	"context"
	"slices"

	"github.com/userdata-scrubber/userdata-scrubber/internal/drain"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/audit/report"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

// judge fills in what enforcing would do. Pods are listed only if that is a restart somewhere.
func (a *auditor) judge(ctx context.Context) {
	nodesKnown := a.source.Nodes.Synced()
	var (
		fleet *plan.Fleet
		nodes []string
	)
	if nodesKnown {
		fleet = a.source.Fleet()
	}
	for _, c := range a.Cases {
		c.Input.Fleet = fleet
		c.Row.Enforce = c.enforce(nodesKnown)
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
			c.Row.Enforce = c.enforce(nodesKnown)
			c.Row.Enforce.Evictions = &forecast.Pods
		}
	}
}

var actions = map[plan.Action]report.Enforce{
	plan.Write: {Action: report.Live, Outcome: record.Outcomef(record.WouldScrub, record.Live, "The userdata would be overwritten while the VM runs.")},
	plan.Wipe:  {Action: report.Live, Outcome: record.Outcomef(record.WouldScrub, record.Live, "The guest's copies of customData would be wiped while the VM runs.")},
	plan.Restart: {Action: report.Restart, Outcome: record.Outcomef(record.WouldScrub, record.WithRestart,
		"The node would be drained, and the VM stopped, overwritten and started.")},
}

// enforce asks the plan as if the mode were enforce, and the other settings as they are.
func (c *Case) enforce(nodesKnown bool) report.Enforce {
	in := c.Input
	in.Policy.Mode, in.DryRun = policy.Enforce, false
	decided := plan.Decide(in)
	switch {
	case c.Row.State == record.Restarting:
		return report.Enforce{Action: report.Restart, Outcome: c.Row.Outcome}
	case in.Machine.RecordError != nil:
		return report.Enforce{Action: report.None, Outcome: record.Outcome{Message: "The Machine is left alone while its record cannot be read."}}
	case in.Policy.Err != nil:
		return report.Enforce{Action: report.None, Outcome: decided.Record.Outcome}
	case c.ReadError != nil:
		return report.Enforce{Action: report.UnknownAction, Outcome: provider.Trouble(c.ReadError)}
	case in.Unusable.State == record.Skipped:
		return report.Enforce{Action: report.None, Outcome: in.Unusable}
	case in.VM == nil:
		return report.Enforce{Action: report.UnknownAction, Outcome: decided.Record.Outcome}
	}
	// The remedy says how, even for a machine that must wait first.
	remedy := plan.Remedy(in)
	if remedy.Method == "" {
		return report.Enforce{Action: report.None, Outcome: remedy.Record.Outcome}
	}
	result := actions[remedy.Method]
	if held := decided.Record.Outcome; !held.IsZero() && (nodesKnown || held.Reason != record.NodeMissing) {
		result.Outcome = held
	}
	return result
}
