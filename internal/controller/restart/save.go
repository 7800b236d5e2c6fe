package restart

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cycle"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// longestBackoff bounds the wait between two drains of a node that are undone.
const longestBackoff = 12 * time.Hour

var stepMessages = map[record.Reason]string{
	record.Cordon:      "The node is being cordoned",
	record.Drain:       "The node is cordoned, and is being drained so that its VM can be restarted without its userdata",
	record.Stop:        "The VM is being stopped",
	record.Write:       "The VM is stopped, and its userdata is being written",
	record.Start:       "The VM is being started",
	record.WaitForNode: "The VM runs, and its node is awaited",
	record.Undo:        "Our marks are being taken off the node",
}

// save brings the ledger, and then the record, up to the state.
func (r *run) save(ctx context.Context) error {
	s, entry := r.state, r.entry
	entry.Restart = s.Restart
	if l, _ := r.source.Ledger(); l == nil || !reflect.DeepEqual(l.Restarts[r.name], entry) {
		err := r.source.UpdateLedger(ctx, func(l *ledger.Ledger) error {
			before, listed := l.Restarts[r.name]
			if !listed && !s.MayRelist() {
				return cycle.ErrUnlisted
			}
			// Only news halts the pool, so that a resume is not undone by a restart that is still ending.
			if s.Failure != "" && before.Failure == "" {
				l.Halts[r.name] = ledger.Halt{Pool: entry.Pool, Message: s.Failure, Since: record.Stamp(r.source.Clock.Now())}
			}
			l.Restarts[r.name] = entry
			return nil
		})
		if err != nil {
			return err
		}
	}
	m := r.machine()
	// In Undo, a record that shows no restart is the final one, from just before a crash.
	if m == nil || m.RecordError != nil || s.Step == record.Undo && !m.OwnRecord().UnderWay() {
		return nil
	}
	progress := r.input(m).Conclude(r.progress())
	progress.Restart = &s.Restart
	return r.recorder.Store(ctx, m, progress)
}

func (r *run) progress() record.Outcome {
	message := stepMessages[r.state.Step]
	if r.state.Detail != "" {
		message += ": " + r.state.Detail
	}
	if r.state.NodeLost && r.state.MaybeDown() {
		return r.failed(message + ", and we keep at it. ")
	}
	return record.Outcome{State: record.Restarting, Reason: r.state.Step, Message: message + "."}
}

func (r *run) failed(meanwhile string) record.Outcome {
	return record.Outcomef(record.Failed, record.RestartFailed, "The restart of %s went wrong: %s. %s%s", r.entry.Instance, r.state.Failure, meanwhile,
		fmt.Sprintf("Pool %[1]s is halted: find the cause, then run `userdata-scrubber resume %[1]s`.", r.entry.Pool))
}

// conclude stores the final record, and then frees the slot.
func (r *run) conclude(ctx context.Context) error {
	s, now := r.state, r.source.Clock.Now()
	if m := r.machine(); m != nil && m.OwnRecord().UnderWay() {
		final := r.result(r.input(m))
		if err := r.recorder.Store(ctx, m, final); err != nil {
			return err
		}
		if !s.StopAt.IsZero() && s.Stop != cycle.NotSent {
			r.recorder.Metrics.ObserveRestart(now.Sub(s.BeganAt))
		}
	}
	return r.source.UpdateLedger(ctx, func(l *ledger.Ledger) error {
		delete(l.Restarts, r.name)
		l.AwaitRecovery(s.Drain, now, r.timing.DrainTimeout)
		l.HoldSlot(r.name, s.NodeLost)
		if !s.ExcludedAt.IsZero() {
			l.RejoinedAt = record.Stamp(now)
		}
		return nil
	})
}

// result returns the record that the restart leaves.
func (r *run) result(in plan.Input) record.Record {
	s := r.state
	switch {
	case s.Written != nil && !s.NodeLost && !in.Machine.Deleting:
		scrubbed := in.Restarted(*s.Written)
		scrubbed.Scrub.RestartSeconds = max(1, int(in.Now.Sub(s.BeganAt).Seconds()))
		return scrubbed
	case s.Failure != "":
		failed := in.Conclude(r.failed(""))
		s.Step, failed.Restart = record.RestartFailed, &s.Restart
		return failed
	}
	undone := in.Conclude(cmp.Or(s.Then, record.Outcomef(record.Waiting, record.RestartAbandoned, "The restart could not go on. The machine is looked at anew.")))
	if s.BackOff {
		undone.NotBefore = record.Stamp(in.Now.Add(min(r.timing.DrainTimeout<<min(undone.DrainFailures, 10), longestBackoff)))
		undone.DrainFailures++
		undone.BlockedBy = cmp.Or(r.blockedBy, undone.BlockedBy)
	}
	return undone
}
