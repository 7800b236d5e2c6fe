package restarts

import (
	"sync/atomic"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

// stage is a point of a restart at which the world can keep it waiting, so that no test depends on timing.
type stage struct {
	name string
	step record.Reason
	// stopped and written say what has been done to the VM by then.
	stopped, written bool
	hold             func(*trial) (reached func() bool, release func())
}

var (
	atCordon = stage{name: "before the cordon", step: record.Cordon, hold: func(tr *trial) (func() bool, func()) {
		return tr.failing(tr.TargetProxy.Gate(), "patch nodes", tr.m.NodeName, sim.ServerError, 0)
	}}
	atDrain = stage{name: "during the drain", step: record.Drain, hold: func(tr *trial) (func() bool, func()) {
		pod := tr.pod("slow")
		return func() bool { return tr.evicted(pod) }, tr.behaving(sandbox.Behavior{StuckPods: true})
	}}
	atStop = stage{name: "before the stop", step: record.Stop, hold: func(tr *trial) (func() bool, func()) {
		return tr.failing(tr.AWS.Gate(), "StopInstances", tr.m.Name, sim.Throttle, 0)
	}}
	atStopping = stage{name: "while the VM stops", step: record.Stop, stopped: true, hold: func(tr *trial) (func() bool, func()) {
		tr.setVM(func(s *awssim.Settings) { s.StuckStopping = true })
		return func() bool { return tr.m.VM().Power == cloud.Stopping }, func() { tr.setVM(func(s *awssim.Settings) { s.StuckStopping = false }) }
	}}
	atWrite = stage{name: "before the write", step: record.Write, stopped: true, hold: func(tr *trial) (func() bool, func()) {
		return tr.failing(tr.AWS.Gate(), "ModifyInstanceAttribute", tr.m.Name, sim.Throttle, 1)
	}}
	atStart = stage{name: "before the start", step: record.Start, stopped: true, written: true, hold: func(tr *trial) (func() bool, func()) {
		return tr.failing(tr.AWS.Gate(), "StartInstances", tr.m.Name, sim.Throttle, 1)
	}}
	atBoot = stage{name: "while the node boots", step: record.WaitForNode, stopped: true, written: true, hold: func(tr *trial) (func() bool, func()) {
		return func() bool { return true }, tr.behaving(sandbox.Behavior{StayDown: true})
	}}
	atUndo = stage{name: "before the undo", step: record.Undo, stopped: true, written: true, hold: func(tr *trial) (func() bool, func()) {
		return tr.failing(tr.TargetProxy.Gate(), "patch nodes", tr.m.NodeName, sim.ServerError, 1)
	}}

	everyStage = []stage{atCordon, atDrain, atStop, atStopping, atWrite, atStart, atBoot, atUndo}
	// stagesWhileDown are those at which the VM is down because of us.
	stagesWhileDown = []stage{atStopping, atWrite, atStart}
)

// failing fails a kind of call once the VM has been stopped that often.
func (tr *trial) failing(gate *sim.Gate, op, target string, failure sim.Failure, stops int) (struck func() bool, release func()) {
	var hit atomic.Bool
	return hit.Load, tr.intercept(gate, op, target, func() sim.Fault {
		if tr.m.VM().Stops < stops {
			return sim.Fault{}
		}
		hit.Store(true)
		return sim.Fault{Fail: failure}
	})
}

func (tr *trial) behaving(behavior sandbox.Behavior) (release func()) {
	tr.m.Behave(behavior)
	return func() { tr.m.Behave(sandbox.Behavior{}) }
}

// reach opts the machine in, and returns once its restart waits at the stage.
func (tr *trial) reach(s stage) (release func()) {
	tr.T.Helper()
	tr.bench.line <- struct{}{}
	defer func() { <-tr.bench.line }()
	await, release := tr.approach(s)
	await()
	return release
}

func (tr *trial) approach(s stage) (await, release func()) {
	tr.T.Helper()
	reached, release := s.hold(tr)
	tr.optIn()
	return func() {
		tr.T.Helper()
		tr.until("the restart waits "+s.name, func() bool {
			return reached() && tr.restart().Step == s.step
		})
	}, release
}

// restart returns the restart that the record shows, or the zero one.
func (tr *trial) restart() record.Restart {
	tr.T.Helper()
	if r := tr.Record(tr.m).Restart; r != nil {
		return *r
	}
	return record.Restart{}
}

// held is a trial that waits at a stage.
type held struct {
	*trial
	stage
	release func()
}

// holdAt has one machine wait at each of the stages, for a fault that strikes them all.
func (b *bench) holdAt(stages ...stage) []held {
	b.T.Helper()
	all := make([]held, len(stages))
	for i, s := range stages {
		all[i] = held{trial: b.newTrial(b.T), stage: s}
	}
	// A write is given up after a minute, so it is reached last, and must be released soon.
	for _, writes := range []bool{false, true} {
		var awaits []func()
		for i, h := range all {
			if (h.step == record.Write) == writes {
				var await func()
				await, all[i].release = h.approach(h.stage)
				awaits = append(awaits, await)
			}
		}
		for _, await := range awaits {
			await()
		}
	}
	return all
}
