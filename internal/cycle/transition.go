package cycle

import (
	"cmp"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// transition is one call of Next. The helpers in this file change no step.
type transition struct {
	Timing
	State
	seen Observation
	now  time.Time
}

// catchUp takes in what does not depend on the step.
func (t *transition) catchUp() {
	t.Drain = cmp.Or(t.seen.Progress, t.Drain)
	// After the clock was set back, no wait may grow by that much.
	timers := &t.Since
	for _, at := range []*time.Time{&t.BeganAt, &t.ExcludedAt, &t.StopAt, &timers.Adopted, &timers.Unreadable, &timers.StopInDoubt, &timers.Writing, &timers.Started} {
		if at.After(t.now) {
			*at = record.Stamp(t.now)
		}
	}
	if !t.StopAt.IsZero() && t.Step != record.Undo {
		t.Replicas = max(t.Replicas, t.seen.Machine.Peak)
	}
}

func (t *transition) since(at time.Time) time.Duration { return t.now.Sub(at) }

func (t *transition) overdue() bool { return t.since(t.StopAt) > t.RestartTimeout }

// drainTimedOut lets a new process look at the drain before it judges it. The wait for the balancers does not count.
func (t *transition) drainTimedOut() bool {
	began := t.BeganAt
	if !t.ExcludedAt.IsZero() {
		began = t.ExcludedAt.Add(t.BalancerDelay)
	}
	return t.since(began) > t.DrainTimeout && t.since(t.Since.Adopted) > adoptionGrace
}

func (t *transition) sendStart() Effect {
	if t.since(t.Since.Started) < t.startInterval() {
		return t.wait(t.Detail)
	}
	t.Since.Started = t.now
	return Start
}

// fail makes this a bad restart. The first cause is the one that is kept.
func (t *transition) fail(format string, args ...any) {
	t.Failure = cmp.Or(t.Failure, fmt.Sprintf(format, args...))
}

// lose is fail for a restart whose node is down.
func (t *transition) lose(format string, args ...any) {
	t.NodeLost = true
	t.fail(format, args...)
}

func abandoned(why string) record.Outcome {
	return record.Outcomef(record.Waiting, record.RestartAbandoned, "The restart was undone, because %s. The machine is looked at anew.", why)
}

// Objection turns the plan for a restart under way into the reply to Review.
func Objection(mayRestart bool, outcome record.Outcome) Reply {
	switch {
	case mayRestart:
		return Reply{}
	case outcome.Reason == record.PoolUnhealthy:
		// Evicted pods can cause a scale-up, and to undo the drain for that would never end.
		return Reply{Hold: "its pool is not whole"}
	case outcome.State == record.Waiting:
		return Reply{CallOff: outcome}
	}
	return Reply{CallOff: abandoned("the settings or the VM no longer call for it")}
}

// passing reports whether an error is likely to go away by itself.
func passing(err error) bool {
	kind := cloud.KindOf(err)
	return kind == cloud.Transient || kind == cloud.Throttled || kind == cloud.Conflict
}

// refused reports whether trying again is pointless.
func refused(err error) bool {
	kind := cloud.KindOf(err)
	return kind == cloud.Forbidden || kind == cloud.Refused
}

func message(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// denial names a missing right. Other errors of an API server vary, and would rewrite the record at each pass.
func denial(err error) string {
	if !apierrors.IsForbidden(err) {
		return ""
	}
	return " (" + err.Error() + ")"
}
