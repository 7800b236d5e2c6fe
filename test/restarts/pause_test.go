package restarts

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

func TestPauseAtEachStep(t *testing.T) {
	b := newBench(t)
	b.start()
	// The cloud's silence must not keep a drained node closed.
	mute := b.holdAt(atStop)[0]
	mute.onCloud("DescribeInstances", func() sim.Fault { return sim.Fault{Fail: sim.ServerError} })
	mute.awaitMessage("the VM could not be read")
	all := b.holdAt(atCordon, atDrain, atStop, atStopping, atStart, atBoot, atUndo, atWrite)
	undone, finished := all[:3], all[3:]

	waiting := b.Launch(sandbox.Command{Args: []string{"pause", "--wait"}})
	mute.until("the pause is stored", func() bool { return len(readLedger(b.Env).Pauses) > 0 })
	all[len(all)-1].release()
	paused := waitingFor(record.Paused, "paused by operator")
	for _, h := range undone {
		h.finish(paused)
	}
	mute.awaitLedger(unlisted)
	b.Must(nodeAsItWas(t.Context(), mute.m, mute.node))
	if result := b.Exec("pause", "--wait", "--timeout=1s"); result.Code == 0 || !strings.Contains(result.Stderr, "have not ended") || waiting.Exited() {
		t.Fatalf("pause --wait did not wait for the stopped VMs: %+v", result)
	}
	for _, h := range finished {
		h.release()
	}
	if result := b.Wait(waiting); result.Code != 0 || !strings.Contains(result.Stdout, "No restart is under way") {
		t.Errorf("pause --wait ended with %+v", result)
	}
	for _, h := range finished {
		// No waiting here: the command's return is the promise.
		b.Must(scrubbedOnce(t.Context(), h.m))
		h.expect(endedWell)
	}

	b.command(t, "paused", "pause", "--by=upgrade")
	b.command(t, "Restarts stay paused by upgrade", "resume")
	for _, h := range undone {
		h.expect(waitingFor(record.Paused, "paused by upgrade."))
		h.release()
	}
	b.command(t, "The pause is lifted", "resume", "--by=upgrade")
	for _, h := range undone {
		h.expect(endedWell)
	}
}

// windowUntil returns a window that opened an hour before it closes.
func windowUntil(closes time.Time) sandbox.Policy {
	const clock = "15:04"
	return sandbox.Policy{"restart-window": fmt.Sprintf("%s-%s", closes.UTC().Add(-time.Hour).Format(clock), closes.UTC().Format(clock))}
}

// This waits for the clock's next minute, since nothing but the time may change when the window closes.
func TestWindowClosesDuringARestart(t *testing.T) {
	b := newBench(t)
	b.start("--restart-poll-interval=500ms")
	all := b.holdAt(atDrain, atStopping)
	draining, stopping, early := all[0], all[1], b.newTrial(t)
	turn := time.Now().Add(2 * time.Second).Truncate(time.Minute).Add(time.Minute)
	draining.set(windowUntil(turn))
	stopping.set(windowUntil(turn))
	early.set(windowUntil(turn.Add(time.Hour)))
	early.optIn()

	draining.expect(waitingFor(record.OutsideWindow, "next opens"))
	if undone := draining.Record(draining.m).Time; undone.Before(turn) {
		t.Errorf("the drain was undone at %s, before the window closed at %s", undone, turn)
	}
	stopping.finish(endedWell)
	early.expect(endedWell)
	if began := callsTo(b.TargetProxy.Gate(), "patch nodes", early.m.NodeName)[0].At; began.Before(turn) {
		t.Errorf("a restart began at %s, before its window opened at %s", began, turn)
	}
}
