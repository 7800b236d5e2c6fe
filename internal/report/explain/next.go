package explain

import (
	"fmt"

	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/audit/report"
)

const settled = "Once the node has been bootstrapped for the controller's --settle time."

// next says what a controller with the same flags would do.
func (e explanation) next() {
	what, when := e.forecast()
	e.out.Row("Next:", what)
	if when != "" {
		e.out.Row("When:", when)
	}
	enforce := e.Row.Enforce
	if in := e.Input; in.Policy.Err == nil && (in.Policy.Mode != policy.Enforce || in.DryRun) {
		e.out.Row("If enforced:", enforce.String()+". "+enforce.Message)
	}
	if enforce.Evictions != nil {
		e.out.Row("Evicts:", fmt.Sprintf("%d of the node's pods", *enforce.Evictions))
		for _, pod := range e.Input.Drain.Staying {
			e.out.Row("Stays:", "pod "+pod+" tolerates the cordon and fits on no other node, so it is down while the VM is")
		}
	}
}

func (e explanation) forecast() (what, when string) {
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
	p := plan.Foresee(in)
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
func (e explanation) standing(stored record.Record) string {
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
