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

// cameBackLate is a scrub that worked, after a restart that was bad all the same.
var cameBackLate = ending{state: record.Scrubbed, reason: record.Blanked, stops: 1, content: blanked, ledger: halting}

// Every case here runs out of time, so a slow machine cannot change its result.
func TestFaultsThatOutlastTheRestartTimeout(t *testing.T) {
	b := newBench(t)
	b.start("--restart-timeout=3s")
	keepsAtIt := func(down cloud.Power, fault func(s *awssim.Settings, on bool)) func(*trial) {
		return func(tr *trial) {
			tr.setVM(func(s *awssim.Settings) { fault(s, true) })
			tr.optIn()
			tr.WaitFor(tr.m, record.Failed, record.RestartFailed)
			tr.awaitLedger(haltingAlready)
			tr.until("the VM is "+string(down), func() bool { return tr.m.VM().Power == down })
			if !hasOurMarks(tr.Node(tr.m)) {
				tr.T.Error("the node was opened while its VM is down")
			}
			tr.setVM(func(s *awssim.Settings) { fault(s, false) })
			tr.expect(cameBackLate)
		}
	}
	forGood := map[bool]int{true: -1}
	notBack := func(lack string, spoil, mend func(*trial)) func(*trial) {
		return func(tr *trial) {
			tr.justBefore(tr.AWS.Gate(), "StartInstances", tr.m.Name, sim.Fault{}, func() error { spoil(tr); return nil })
			tr.optIn()
			tr.expect(endedBadly(lack, blanked, holdingPlace))
			mend(tr)
			tr.expect(cameBackLate)
		}
	}
	behave := func(behavior sandbox.Behavior) func(*trial) { return func(tr *trial) { tr.m.Behave(behavior) } }
	b.try(t, trials{
		"a VM stuck in stopping":             keepsAtIt(cloud.Stopping, func(s *awssim.Settings, on bool) { s.StuckStopping = on }),
		"no capacity at start":               keepsAtIt(cloud.Stopped, func(s *awssim.Settings, on bool) { s.NoCapacity = forGood[on] }),
		"starts that fall back to stopped":   keepsAtIt(cloud.Stopped, func(s *awssim.Settings, on bool) { s.FallBack = forGood[on] }),
		"a node that returns late":           notBack("within 3s", behave(sandbox.Behavior{StayDown: true}), behave(sandbox.Behavior{})),
		"a node that boots but is not Ready": notBack("within 3s", behave(sandbox.Behavior{Hold: []sandbox.Step{sandbox.BecomeReady}}), behave(sandbox.Behavior{})),
		"a modify that has no effect":        ignoredModify,
		"a modify that is always throttled":  throttledModify,
		"a VM that reads cannot find":        hiddenFromReads,
		"reads that never show the stop":     frozenReads,
		"neither VM nor node after a start":  lostFromSight,
	})
}

func ignoredModify(tr *trial) {
	tr.setVM(func(s *awssim.Settings) { s.IgnoreModify = -1 })
	tr.optIn()
	tr.expect(endedBadly("", nil, halting))
}

func throttledModify(tr *trial) {
	atWrite.hold(tr)
	tr.optIn()
	tr.expect(endedBadly("", nil, halting))
}

func hiddenFromReads(tr *trial) {
	hide := func(on bool) { tr.setVM(func(s *awssim.Settings) { s.Hidden = on }) }
	tr.justBefore(tr.AWS.Gate(), "StopInstances", tr.m.Name, sim.Fault{}, func() error { hide(true); return nil })
	tr.optIn()
	tr.Eventually(func() error { return tr.vmIs(ending{stops: 1}) })
	hide(false)
	tr.expect(endedBadly("", nil, halting))
}

func lostFromSight(tr *trial) {
	tr.m.Behave(sandbox.Behavior{Seamless: true, StayDown: true})
	tr.optIn()
	tr.until("the node is awaited", func() bool {
		return tr.Record(tr.m).Reason == record.WaitForNode || tr.Record(tr.m).State == record.Failed
	})
	tr.setVM(func(s *awssim.Settings) { s.Hidden = true })
	tr.WaitFor(tr.m, record.Failed, record.RestartFailed)
	tr.setVM(func(s *awssim.Settings) { s.Hidden = false })
	tr.expect(endedBadly("", blanked, holdingPlace))
}

// frozenReads also fails the first starts, so that only they and the Node show that the VM is down.
func frozenReads(tr *trial) {
	tr.setVM(func(s *awssim.Settings) { s.ReadLag, s.NoCapacity, s.FallBack = time.Hour, 2, 1 })
	tr.optIn()
	tr.expect(endedBadly("", nil, halting))
}

func TestNodeCountsAsBackOnlyWhenItIs(t *testing.T) {
	b := newBench(t)
	b.start()
	awaited := func(tr *trial, lack string) {
		tr.T.Helper()
		tr.awaitMessage(lack)
		tr.awaitPasses()
		if r := tr.Record(tr.m); r.Reason != record.WaitForNode || !hasOurMarks(tr.Node(tr.m)) {
			tr.T.Fatalf("the restart did not wait: %+v", r)
		}
	}
	b.try(t, trials{
		"a reboot so fast that the node never shows NotReady": func(tr *trial) {
			tr.m.Behave(sandbox.Behavior{Seamless: true})
			tr.optIn()
			tr.expect(endedWell)
		},
		"a node that is still Ready from before the stop": func(tr *trial) {
			tr.m.Behave(sandbox.Behavior{Seamless: true, StayDown: true})
			tr.optIn()
			awaited(tr, "has not reported a new boot")
			tr.m.Behave(sandbox.Behavior{Seamless: true})
			tr.expect(endedWell)
		},
		"a startup taint after the boot": func(tr *trial) {
			release := tr.reach(atBoot)
			taint := corev1.Taint{Key: "ebs.csi.aws.com/agent-not-ready", Effect: corev1.TaintEffectNoSchedule}
			tr.editNode(withTaint(taint))
			release()
			awaited(tr, "startup taint")
			tr.editNode(withoutTaint(taint.Key))
			tr.expect(endedWell)
		},
		"an agent that does not renew its Lease": func(tr *trial) {
			release := tr.reach(atStart)
			// The cloud tells the time of the start in whole seconds, which must differ from the last renewal's.
			tr.m.Behave(sandbox.Behavior{SilentAgent: true})
			time.Sleep(time.Second)
			release()
			awaited(tr, "has not renewed its Lease")
			tr.m.Behave(sandbox.Behavior{})
			tr.expect(endedWell)
		},
	})
}
