package restarts

import (
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

var wouldRestart = ending{state: record.WouldScrub, reason: record.WithRestart}

// calledOff is the ending of a restart that is called off at a stage, given that of one that never began.
func calledOff(s stage, unbegun ending, skipsWrite bool) ending {
	switch {
	case !s.stopped:
		return unbegun
	case s.written || !skipsWrite:
		return endedWell
	}
	unbegun.stops = 1
	return unbegun
}

// finish lifts the hold, unless the restart must end without the call that is held: that one may be on its way.
func (h held) finish(want ending) {
	h.T.Helper()
	if want.content != nil || h.stage.name == atStopping.name {
		h.release()
	}
	h.expect(want)
}

func TestPolicyChangesAtEachStep(t *testing.T) {
	b := newBench(t)
	b.start()
	change := func(policy sandbox.Policy, unbegun ending, skipsWrite bool) func(*trial, stage) {
		return func(tr *trial, s stage) {
			h := held{tr, s, tr.reach(s)}
			tr.set(policy)
			tr.caughtUp()
			h.finish(calledOff(s, unbegun, skipsWrite))
		}
	}
	b.try(t, trials{"a replacement that changes between the write and its read": replacedMidway}.
		atEach("opt-out", everyStage, change(sandbox.Policy{"mode": "disabled"}, notOptedIn, true)).
		atEach("dry-run", everyStage, change(sandbox.Policy{"mode": "dry-run"}, wouldRestart, true)).
		atEach("restart never", everyStage, change(sandbox.Policy{"restart": "never"}, ending{state: record.Skipped, reason: record.RestartForbidden}, false)).
		atEach("a mistyped policy", []stage{atDrain, atStopping}, change(sandbox.Policy{"restart": "nevre"}, ending{state: record.Failed, reason: record.InvalidPolicy}, true)))
}

func replacedMidway(tr *trial) {
	const second = "#!/bin/sh\n# second\n"
	tr.set(sandbox.Policy{"replacement": "#!/bin/sh\n# first\n"})
	unread, release := tr.failing(tr.AWS.Gate(), "DescribeInstanceAttribute", tr.m.Name, sim.Throttle, 1)
	tr.optIn()
	tr.until("the write is to be read back", unread)
	tr.set(sandbox.Policy{"replacement": second})
	tr.caughtUp()
	tr.awaitCalls(tr.AWS.Gate(), "DescribeInstanceAttribute", tr.m.Name, 2)
	release()
	tr.expect(ending{state: record.Scrubbed, reason: record.Replaced, stops: 1, content: new(second)})
}

func TestNewProcessWithStricterFlagsAtEachStep(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		flag       string
		unbegun    ending
		skipsWrite bool
	}{
		{"--dry-run", wouldRestart, true},
		{"--max-concurrent-restarts=0", waitingFor(record.RestartLimit, "--max-concurrent-restarts=0"), false},
	} {
		t.Run(tc.flag, func(t *testing.T) {
			b := newBench(t)
			run := b.start()
			inDoubt := b.holdAt(atStop)[0]
			others := b.holdAt(atWrite, atCordon, atDrain, atStopping, atStart, atBoot, atUndo)
			run.Kill()
			run = b.start(tc.flag)
			for _, h := range others {
				h.finish(calledOff(h.stage, tc.unbegun, tc.skipsWrite))
			}
			// A stop that was intended counts as made for as long as reads may lag, which is a part of the timeout.
			inDoubt.awaitLedger(underWay)
			run.Kill()
			b.start(tc.flag, "--restart-timeout=1s")
			inDoubt.expect(tc.unbegun)

			late := b.newTrial(t)
			late.optIn()
			late.expectNotBegun(tc.unbegun)
		})
	}
}
