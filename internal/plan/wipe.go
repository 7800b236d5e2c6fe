package plan

import (
	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

const (
	// WipeWouldNotLast is for a machine that asks for a wipe where we cannot scrub what its guest fetches.
	WipeWouldNotLast = "A wipe would not last, as the guest can fetch its userdata again at the next boot. To retire an old payload, replace the machine."
	enableNodeWipe   = "Set the chart value nodeWipe.enabled, and a pod on the node does it."
)

func (in Input) wipesOnNode() bool { return in.NodeWipe && in.Policy.GuestCopies == policy.Wipe }

// whyNotWiped is a sentence to add to the message of a scrub that asked for a wipe and gets none.
func (in Input) whyNotWiped() string {
	switch {
	case in.Policy.GuestCopies != policy.Wipe:
		return ""
	case in.VM != nil && !in.VM.Refetched:
		return " " + WipeWouldNotLast
	case !in.NodeWipe:
		return " The copies on the disk are not wiped. " + enableNodeWipe
	}
	return ""
}

// Wiping reports a node wipe that is queued or under way. A failure stays on show until a later try has ended.
func (in Input) Wiping(p Plan) Plan {
	if stored := in.Machine.OwnRecord(); stored != nil && stored.Reason == record.WipeFailed {
		return in.ReportLive(p, stored.Outcome)
	}
	return in.ReportLive(p, record.Outcomef(record.Waiting, record.Wiping, "A pod on the node is to wipe the guest's copies. A few nodes are wiped at a time."))
}

// ReportLive reports how a live write or a wipe stands, together with any scrub that came before it.
func (in Input) ReportLive(p Plan, outcome record.Outcome) Plan {
	r := in.Conclude(outcome)
	if p.Record.Scrub != nil {
		r.Scrub, r.Writing = p.Record.Scrub, nil
	}
	return Plan{Action: Report, Method: p.Method, Record: r}
}

// nodeWipe holds a wipe back under anyone's pause, since an uninstall relies on its pause to leave no label behind.
func (in Input) nodeWipe(p Plan) Plan {
	if verdict := notPaused(in); verdict.Result == record.Fail {
		verdict.Message += " The node wipe waits too."
		return in.ReportLive(p, verdict.Outcome)
	}
	return p
}
