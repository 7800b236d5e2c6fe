package restarts

import (
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

func TestBadRestartHaltsItsPoolUntilResume(t *testing.T) {
	b := newBench(t)
	machines := b.Pool(sandbox.PoolSpec{Cloud: b.AWS, Name: "workers", Size: 2}).Machines()
	lost, sibling, stranger := b.trialOf(t, machines[0]), b.trialOf(t, machines[1]), b.newTrial(t)
	run := b.Run("--restart-timeout=1s")
	comeBack := lost.behaving(sandbox.Behavior{StayDown: true})
	lost.optIn()
	lost.expect(endedBadly("`userdata-scrubber resume workers`", blanked, holdingPlace))

	run.Kill()
	b.Run()
	sibling.optIn()
	stranger.optIn()
	sibling.expectNotBegun(waitingFor(record.PoolHalted, lost.m.Name))
	stranger.expectNotBegun(waitingFor(record.RestartLimit, "`userdata-scrubber resume workers` frees its place"))

	// The node's return frees the place, and leaves the halt.
	comeBack()
	lost.expect(cameBackLate)
	stranger.expect(endedWell)
	b.command(t, "Pool workers stays halted", "resume")
	if result := b.Exec("resume", "wrokers"); result.Code == 0 {
		t.Errorf("a mistyped pool was resumed: %+v", result)
	}
	sibling.expectNotBegun(waitingFor(record.PoolHalted, lost.m.Name))
	b.command(t, "Pool workers may restart again", "resume", " Workers ")
	sibling.expect(endedWell)

	// A node that never returns holds its place until resume, even once its Machine is gone.
	dead, next := b.newTrial(t), b.newTrial(t)
	dead.reach(atBoot)
	b.AWS.Terminate(dead.m.Name)
	dead.awaitLedger(holdingPlace)
	b.Must(dead.m.Delete(t.Context()))
	next.optIn()
	next.expectNotBegun(waitingFor(record.RestartLimit, "did not come back"))
	dead.resume()
	next.expect(endedWell)
}
