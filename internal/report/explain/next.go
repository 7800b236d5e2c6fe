package explain

import (
	"fmt"
	"strings"

	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/audit/report"
)

// next says what the controller will do.
func (e *explanation) next() {
	what, when := e.forecast()
	e.row("Next:", what)
	if when != "" {
		e.row("When:", when)
	}
	enforce := e.Row.Enforce
	if in := e.Input; in.Policy.Err == nil && (in.Policy.Mode != policy.Enforce || in.DryRun) {
		e.row("If enforced:", enforce.String()+". "+enforce.Message)
	}
	if enforce.Evictions != nil {
		e.row("Evicts:", fmt.Sprintf("%d of the node's pods", *enforce.Evictions))
		for _, pod := range e.Input.Drain.Staying {
			e.row("Stays:", "pod "+pod+" tolerates the cordon and fits on no other node, so it is down while the VM is")
		}
	}
}

// checks lists those that fail, and sums up the others.
func (e *explanation) checks() {
	var unknown []string
	all, passed := plan.Checks(e.Input), 0
	for _, check := range all {
		switch {
		case check.Result == record.Pass:
			passed++
		case check.Result == record.Fail:
			e.row(check.Name, "FAIL "+string(check.Reason)+": "+check.Message)
		case check.Message != "":
			e.row(check.Name, "unknown: "+check.Message)
		default:
			unknown = append(unknown, check.Name)
		}
	}
	if len(unknown) > 0 {
		e.row("Unknown:", strings.Join(unknown, ", "))
	}
	e.row("Passed:", fmt.Sprintf("%d of %d checks", passed, len(all)))
}

func (e *explanation) forecast() (what, when string) {
	in := e.Input
	switch {
	case in.Machine.RecordError != nil:
		return "Nothing, while the record cannot be read.", ""
	case e.Row.State == record.Restarting:
		return fmt.Sprintf("The restart under way goes on from the step %s.", e.Row.Reason), "Now, if the controller runs."
	case !in.Policy.OptedIn():
		return "Nothing: the machine has not opted in. Annotate its pool with " + record.Prefix + "mode: dry-run, then enforce.", ""
	case !e.source.Nodes.Synced() || !e.source.Classes.Synced():
		return "Unknown, since the Node or the class could not be read.", ""
	}
	p, settled := plan.Foresee(in), fmt.Sprintf("Once the node has been bootstrapped for %s.", in.Settle)
	switch {
	case p.Action == plan.Leave:
		return e.standing(p.Record), ""
	case p.Record.IsZero():
		return e.Row.Enforce.Message, settled
	case p.Record.Outcome == in.ReadFailure:
		return words(in.ReadFailure), "It is tried again with backoff, and when the class or its Secrets change."
	case !p.RetryAt.IsZero():
		return words(p.Record.Outcome), "It is looked at again at " + e.moment(p.RetryAt) + "."
	case p.Record.State == record.Waiting:
		return words(p.Record.Outcome), "As soon as that changes."
	case p.Action == plan.DryRun:
		return words(p.Record.Outcome), settled
	}
	return words(p.Record.Outcome), ""
}

// standing explains a record that the controller will not revisit by itself.
func (e *explanation) standing(stored record.Record) string {
	enforce := e.Row.Enforce
	stale := stored.State == record.Scrubbed || stored.State == record.Skipped
	if stale && (enforce.Action == report.Live || enforce.Action == report.Restart) {
		return "Nothing, although the VM has changed since the record was made. Remove the annotation " + record.Annotation + " to have it read again."
	}
	return fmt.Sprintf("Nothing: %s/%s stands.", stored.State, stored.Reason)
}

func words(outcome record.Outcome) string {
	return fmt.Sprintf("%s/%s. %s", outcome.State, outcome.Reason, outcome.Message)
}
