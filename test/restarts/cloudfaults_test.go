package restarts

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

func TestCloudFaults(t *testing.T) {
	b := newBench(t)
	b.start()
	ridesOut := func(fault func(*awssim.Settings)) func(*trial) {
		return func(tr *trial) {
			tr.setVM(fault)
			tr.optIn()
			tr.expect(endedWell)
		}
	}
	b.try(t, trials{
		"no capacity for a while":             ridesOut(func(s *awssim.Settings) { s.NoCapacity = 2 }),
		"starts that fall back to stopped":    ridesOut(func(s *awssim.Settings) { s.FallBack = 2 }),
		"stale reads":                         ridesOut(func(s *awssim.Settings) { s.ReadLag = time.Second }),
		"stale reads and a start that fails":  ridesOut(func(s *awssim.Settings) { s.ReadLag, s.FallBack = 700*time.Millisecond, 1 }),
		"a refused modify":                    refusedModify,
		"a refused stop":                      refusedStop,
		"a start that the dry run denies":     deniedBeforehand,
		"a start that is denied for a while":  deniedMeanwhile,
		"a stop that is throttled for long":   throttledStop,
		"a VM that someone else has stopped":  stoppedByAnother,
		"a VM that someone else starts early": startedByAnother,
	}.
		atEach("throttling", append([]stage{atDrain}, stagesWhileDown...), throttled).
		atEach("credentials rotated", append([]stage{atDrain, atBoot}, stagesWhileDown...), rotated).
		atEach("credentials spoilt", []stage{atStopping}, spoilt).
		atEach("VM terminated", everyStage, terminated))
}

func refusedModify(tr *trial) {
	tr.setVM(func(s *awssim.Settings) { s.RefuseModify = 1 })
	tr.optIn()
	tr.expect(endedBadly("the userdata could not be written", nil, halting))
	tr.resume()
	again := endedWell
	again.stops = 2
	tr.expect(again)
}

func refusedStop(tr *trial) {
	tr.onCloud("StopInstances", func() sim.Fault { return sim.Fault{Fail: sim.Refuse} })
	tr.optIn()
	tr.expect(ending{state: record.Failed, reason: record.RestartFailed, says: "the stop was refused", ledger: halting})
}

func deniedBeforehand(tr *trial) {
	tr.setVM(func(s *awssim.Settings) { s.Denied = []string{"ec2:StartInstances"} })
	tr.optIn()
	tr.expectNotBegun(ending{state: record.Failed, reason: record.Forbidden, says: "ec2:StartInstances"})
}

func deniedMeanwhile(tr *trial) {
	release := tr.reach(atStopping)
	tr.setVM(func(s *awssim.Settings) { s.Denied = []string{"ec2:StartInstances"} })
	release()
	tr.awaitMessage("ec2:StartInstances")
	tr.setVM(func(s *awssim.Settings) { s.Denied = nil })
	tr.expect(endedWell)
}

func throttledStop(tr *trial) {
	release := tr.reach(atStop)
	decided := tr.restart().StopAt
	tr.awaitPasses()
	_, finishStop := atStopping.hold(tr)
	release()
	tr.until("the node's time counts from the stop that was accepted", func() bool { return tr.restart().StopAt.After(decided) })
	finishStop()
	tr.expect(endedWell)
}

func stoppedByAnother(tr *trial) {
	tr.reach(atStop)
	tr.AWS.Stop(tr.m.Name)
	tr.expect(ending{state: record.Waiting, reason: record.NodeNotReady, power: cloud.Stopped, stops: 1})
	if starts := callsTo(tr.AWS.Gate(), "StartInstances", tr.m.Name); len(starts) > 0 {
		tr.T.Error("a start was sent for a VM that we did not stop")
	}
}

func startedByAnother(tr *trial) {
	tr.reach(atWrite)
	tr.AWS.PowerOn(tr.m.Name)
	tr.expect(endedBadly("", nil, halting))
}

func throttled(tr *trial, s stage) {
	release := tr.reach(s)
	tr.setVM(func(s *awssim.Settings) { s.Throttle = 3 })
	release()
	tr.expect(endedWell)
}

func (tr *trial) setCredentials(data map[string][]byte) {
	tr.T.Helper()
	secret := &corev1.Secret{ObjectMeta: tr.Named(tr.m.Pool.CredentialsSecret)}
	tr.Must(sandbox.Update(tr.T.Context(), tr.Control.Client, secret, func(secret *corev1.Secret) { secret.Data = data }))
}

// rotated revokes the old key first, which leaves a moment with no key that works.
func rotated(tr *trial, s stage) {
	release := tr.reach(s)
	tr.AWS.Revoke(tr.m.Pool.Credentials)
	release()
	tr.setCredentials(tr.AWS.NewCredentials(awssim.DefaultAccount))
	tr.expect(endedWell)
}

// spoilt puts a key that does not work in the place of one that still does.
func spoilt(tr *trial, s stage) {
	release := tr.reach(s)
	useless := tr.AWS.NewCredentials(awssim.DefaultAccount)
	tr.AWS.Revoke(useless)
	tr.setCredentials(useless)
	tr.awaitCalls(tr.AWS.Gate(), "DescribeInstances", tr.m.Name, 6)
	release()
	tr.expect(endedWell)
}

func terminated(tr *trial, s stage) {
	release := tr.reach(s)
	tr.AWS.Terminate(tr.m.Name)
	want := waitingFor(record.NodeNotReady, "")
	switch {
	case s.step == record.Undo:
		release()
		want = endedWell
	case s.written:
		want = endedBadly("the VM was terminated", blanked, holdingPlace)
	case s.stopped:
		want = endedBadly("the VM was terminated", nil, holdingPlace)
	}
	want.power = cloud.Terminated
	tr.expect(want)
}
