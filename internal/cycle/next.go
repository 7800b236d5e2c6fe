package cycle

import (
	"cmp"
	"errors"
	"time"

	"k8s.io/utils/ptr"

	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// Next returns the next state, and the effect to carry out. Every transition is in this file.
func (timing Timing) Next(s State, o Observation, now time.Time) (State, Effect) {
	t := transition{Timing: timing, State: s, seen: o, now: now}
	t.catchUp()
	switch t.Doing {
	case Wait, SaveAndWait:
		t.Doing = t.beginPass()
	case ReadPower:
		t.Doing = t.followVM()
	default:
		t.Doing = t.step()
	}
	return t.State, t.Doing
}

// beginPass ends or fails the restart if its Machine has failed or is going.
func (t *transition) beginPass() Effect {
	m := t.seen.Machine
	t.Unsaved = false
	if t.Step != record.Undo && m.Failed && t.Stop != NotSent {
		t.lose("MCM declared the Machine failed")
	}
	if t.Step != record.Undo && (!m.Exists || m.Deleting) {
		t.Then = cmp.Or(t.Then, abandoned("the Machine is being deleted"))
		if scaledDown := m.Retired || m.Seen && m.Replicas < t.Replicas; t.Stop != NotSent && !scaledDown {
			// A deletion that we saw coming in good time is no sign that the node could not return.
			t.NodeLost = t.NodeLost || m.Missed || t.since(t.StopAt) > m.HealthTimeout
			t.fail("the Machine was deleted before its node was back")
		}
		// A Machine that vanished without a deletion timestamp, as in a migration, leaves a VM that must still run.
		if m.Deleting || !t.MaybeDown() {
			return t.enter(record.Undo)
		}
	}
	if t.MaybeDown() || t.Step == record.WaitForNode && !t.Booted && !t.seen.Exiting {
		return ReadPower
	}
	return t.enter(t.Step)
}

// followVM skips the steps that the VM's power state shows to be behind us.
func (t *transition) followVM() Effect {
	if t.Status = t.seen.Status; t.seen.Err != nil {
		t.Since.Unreadable = cmp.Or(t.Since.Unreadable, t.now)
		if !t.seen.Machine.Exists && !passing(t.seen.Err) && t.since(t.Since.Unreadable) > t.readLag() {
			return t.enter(record.Undo) // the VM went with its Machine, or the class did
		}
		return t.enter(t.Step)
	}
	t.Since.Unreadable = time.Time{}
	switch power, relaunched := t.Status.Power, !t.Status.LaunchedAt.Equal(t.LaunchedAt); {
	case power == cloud.Terminated:
		if t.seen.Machine.Exists {
			t.lose("the VM was terminated")
		}
		return t.enter(record.Undo)
	case t.Step == record.WaitForNode:
	case power == cloud.Running && (relaunched || t.Step == record.Start && t.NewBoot(t.seen.Node.BootID)):
		return t.enter(record.WaitForNode)
	case power == cloud.Pending && relaunched:
		return t.enter(record.Start)
	case relaunched && t.Stop == Inherited:
		return ReadNode
	}
	return t.enter(t.Step)
}

// step hands a reply to the current step. A reply to Save means that the step is at its beginning.
func (t *transition) step() Effect {
	switch {
	case t.Doing == Save && errors.Is(t.seen.Err, ErrUnlisted):
		return t.callOff(abandoned(ErrUnlisted.Error()))
	case t.Doing == Save:
		t.Unsaved = t.Unsaved || t.seen.Err != nil
	case t.Doing == ReadNode && t.MaybeDown() && t.NewBoot(t.seen.BootID):
		// The stored state is old: the VM has run since, so this stop is someone else's.
		return t.enter(record.WaitForNode)
	case t.Doing == ReadNode && t.MaybeDown():
		return t.enter(t.Step)
	}
	switch t.Step {
	case record.Cordon:
		return t.cordon()
	case record.Drain:
		return t.drain()
	case record.Stop:
		return t.stop()
	case record.Write:
		return t.write()
	case record.Start:
		return t.start()
	case record.WaitForNode:
		return t.waitForNode()
	case record.Undo:
		return t.undo()
	}
	// Someone has edited the step. Starting and undoing are right wherever it was.
	if t.Then = abandoned("its stored step is unknown"); t.Stop != NotSent {
		return t.enter(record.Stop)
	}
	return t.enter(record.Undo)
}

func (t *transition) cordon() Effect {
	switch t.Doing {
	case Save:
		return Review
	case Review:
		return t.afterReview(func() Effect { return Mark })
	}
	if t.seen.Err != nil {
		return t.wait("the node could not be cordoned" + denial(t.seen.Err))
	}
	t.Daemons = t.seen.Daemons
	return t.enter(record.Drain)
}

func (t *transition) drain() Effect {
	const leavingBalancers = "it is leaving the load balancers"
	switch seen := t.seen; {
	case t.Doing == Save && !t.ExcludedAt.IsZero() && t.since(t.ExcludedAt) < t.BalancerDelay:
		return ReviewCached
	case t.Doing == Save:
		return Review
	case t.Doing == ReviewCached:
		return t.afterReview(func() Effect { return t.wait(leavingBalancers) })
	case t.Doing == Review:
		return t.afterReview(func() Effect {
			if seen.Hold != "" {
				return t.wait(seen.Hold)
			}
			return Evict
		})
	case seen.Err != nil:
		return t.wait("a request to the target cluster failed" + denial(seen.Err))
	case !seen.CallOff.IsZero():
		t.BackOff = seen.BackOff
		return t.callOff(seen.CallOff)
	case seen.Hold != "":
		return t.wait(seen.Hold)
	case t.Doing == Evict && t.BalancerDelay > 0 && t.ExcludedAt.IsZero():
		return Exclude
	case seen.Excluded:
		t.ExcludedAt = record.Stamp(t.now)
		return t.wait(leavingBalancers)
	}
	t.StopAt, t.Replicas = record.Stamp(t.now), t.seen.Machine.Replicas
	return t.enter(record.Stop)
}

// afterReview goes on with next, if the restart may and its state is stored.
func (t *transition) afterReview(next func() Effect) Effect {
	seen := t.seen
	if seen.Err == nil {
		t.Since.Adopted = time.Time{}
	}
	switch {
	case !t.Then.IsZero() || !seen.CallOff.IsZero():
		return t.callOff(seen.CallOff)
	case seen.Err != nil:
		return t.wait("the target cluster could not be reached" + denial(seen.Err))
	case seen.BootID != t.BootID:
		return t.callOff(abandoned("the node has booted since it began"))
	case t.Step != record.Cordon && !seen.Tainted:
		t.BackOff = t.Stop == NotSent // after a crash, it may have been us
		return t.callOff(abandoned("someone removed our taint"))
	case t.Unsaved:
		return t.wait("its progress could not be recorded")
	}
	return next()
}

// stop reads the VM, the Node and its pods once more, past every cache, before it sends the stop.
// The VM comes first, since its calls may queue and the Node must be fresh.
func (t *transition) stop() Effect {
	seen := t.seen
	switch t.Doing {
	case Save:
		return t.followStop()
	case Examine:
		switch t.Examined = seen.Err == nil; {
		case !t.Examined && !passing(seen.Err) && cloud.KindOf(seen.Err) != cloud.NotFound:
			return t.callOff(plan.Failure(seen.Err))
		case t.Examined && t.Stop != NotSent && seen.Status.Power != cloud.Running:
			return t.wait(t.Detail)
		case t.Examined && !seen.Status.LaunchedAt.Equal(t.LaunchedAt):
			return t.callOff(abandoned("the node has booted since it began"))
		}
		return Review // a pause or a dead node must end the drain even if the VM cannot be read
	case Review:
		return t.afterReview(func() Effect {
			switch {
			case !t.Examined:
				return t.wait("the VM could not be read")
			case seen.Hold != "":
				return t.drainAgain(seen.Hold)
			}
			return CheckDrain
		})
	case CheckDrain:
		switch {
		case seen.Err != nil || seen.Exiting:
			return t.wait("the node's pods could not be listed")
		case !seen.CallOff.IsZero():
			t.BackOff = seen.BackOff
			return t.callOff(seen.CallOff)
		case seen.Hold != "":
			return t.drainAgain(seen.Hold)
		}
		return Stop
	case Stop:
		return t.afterStop()
	}
	// A start does nothing to a running VM. One that is refused, as for lack of
	// capacity, or that leaves the node down, shows that the reads are wrong.
	wrongReads := seen.Err != nil && cloud.KindOf(seen.Err) != cloud.Forbidden || t.Stop == Accepted && (seen.Err != nil || seen.Node.NotReady)
	if t.Status.Power == "" || wrongReads {
		return t.wait(cmp.Or(message(seen.Err), t.Detail))
	}
	t.Stop, t.NodeLost = NotSent, false
	return t.callOff(abandoned("the VM did not stop"))
}

// followStop begins a pass of the step Stop.
func (t *transition) followStop() Effect {
	mayStop := t.Then.IsZero() && !t.seen.Exiting
	switch power := t.Status.Power; {
	case t.Stop == NotSent && !mayStop:
		return t.enter(record.Undo)
	case t.Stop == NotSent:
		return Examine
	case power == cloud.Stopped:
		return t.enter(record.Write)
	case power == cloud.Stopping:
		t.Stop = Accepted
		return t.wait(t.Detail)
	case power == "" && t.since(t.Since.Unreadable) > t.readLag()/2:
		return t.sendStart() // a VM that cannot be read may be stopped all the same
	case power == "", t.Stop == Accepted && !t.overdue():
		return t.wait(t.Detail)
	case t.Stop == Accepted:
		t.fail("the cloud accepted the stop, but never showed it")
		return t.sendStart()
	case mayStop:
		return Examine
	case t.since(t.Since.StopInDoubt) < t.readLag(), t.seen.Node.NotReady && t.since(t.Since.StopInDoubt) < t.RestartTimeout:
		return t.wait("it reads as running, but a stop may still show")
	}
	return t.sendStart()
}

func (t *transition) afterStop() Effect {
	err, first := t.seen.Err, t.Stop != InDoubt
	switch {
	case err == nil:
		t.Stop = Accepted
	case cloud.KindOf(err) == cloud.Transient:
		t.Stop, t.Since.StopInDoubt = InDoubt, t.now
	case refused(err):
		// The next machine would be drained for the same refusal.
		t.fail("the stop was refused (%v)", err)
		return t.callOff(abandoned("the stop was refused"))
	default:
		return t.wait(err.Error())
	}
	// Neither the time that no process was running nor that of rejected stops counts against the node.
	if first && t.since(t.StopAt) > t.PollInterval {
		t.StopAt = record.Stamp(t.now)
	}
	return t.wait(message(err))
}

// drainAgain goes back for what has landed on the node since the drain.
func (t *transition) drainAgain(why string) Effect {
	if t.Stop != NotSent {
		return t.callOff(abandoned(why))
	}
	t.Step, t.StopAt = record.Drain, time.Time{}
	return t.wait(why)
}

// write ends in Start whatever happens, and within half the read lag.
func (t *transition) write() Effect {
	seen := t.seen
	t.Since.Writing = cmp.Or(t.Since.Writing, t.now)
	outOfTime := t.since(t.Since.Writing) > t.readLag()/2
	switch {
	case t.Doing == Save && !seen.MayWrite:
		t.Then = cmp.Or(t.Then, abandoned("the machine was no longer to be scrubbed once it had stopped"))
	case t.Doing == Save && t.Write == Accepted && ptr.Equal(t.Sent, &seen.Want):
		return ReadBack
	case t.Doing == Save:
		return Write
	case t.Doing == Write && seen.Err == nil:
		t.Write, t.Sent = Accepted, &seen.Digest
		return ReadBack
	case t.Doing == Write:
		if cloud.KindOf(seen.Err) == cloud.Transient {
			t.Write = InDoubt
		}
		if !refused(seen.Err) && !outOfTime {
			return t.wait(seen.Err.Error())
		}
		t.fail("the userdata could not be written (%v)", seen.Err)
	case seen.Err == nil && ptr.Equal(t.Sent, &seen.Digest):
		t.Written = t.Sent
	case !outOfTime:
		return t.wait(message(seen.Err)) // after that, it is read once more when the node is back
	}
	return t.enter(record.Start)
}

// start never gives up: only followVM and beginPass end this step.
func (t *transition) start() Effect {
	switch {
	case t.Doing == Save && t.Status.Power == cloud.Pending:
		return t.wait(t.Detail)
	case t.Doing == Save:
		if !t.Since.Started.IsZero() && t.Status.Power == cloud.Stopped && t.Status.Cause != "" && t.Detail == "" {
			t.Detail = "it was still or again stopped (" + t.Status.Cause + ")"
		}
		return t.sendStart()
	}
	return t.wait(cmp.Or(message(t.seen.Err), t.Detail))
}

func (t *transition) waitForNode() Effect {
	seen := t.seen
	switch t.Doing {
	case Save:
		return ReadNode
	case ReadBack:
		return t.judgeWrite()
	}
	t.Booted = t.Booted || t.NewBoot(seen.BootID)
	switch power := t.Status.Power; {
	case !t.Booted && (power == cloud.Stopped || power == cloud.Stopping):
		return t.enter(record.Start) // an accepted start can fall back to stopped
	case seen.Err != nil:
		return t.wait("the target cluster could not be reached") // which is no proof that the node is away
	case seen.Hold != "" && !t.overdue():
		return t.wait(seen.Hold)
	case seen.Hold != "":
		t.lose("the node was not back within %s (%s)", t.RestartTimeout, seen.Hold)
		if !t.Booted && power != cloud.Running {
			return t.enter(record.Start) // the VM might be down because of us
		}
		return t.enter(record.Undo)
	case seen.Machine.Away && !t.overdue():
		// MCM takes a moment to notice, in which the pool would look unhealthy to every waiting machine.
		return t.wait("MCM has not yet seen it")
	case t.Written == nil:
		return ReadBack
	}
	t.NodeLost = false
	return t.enter(record.Undo)
}

// judgeWrite settles, once the node is back, a write that was not confirmed while the VM was stopped.
func (t *transition) judgeWrite() Effect {
	switch seen := t.seen; {
	case seen.Err == nil && (ptr.Equal(t.Sent, &seen.Digest) || seen.Digest == seen.Want):
		t.Written = &seen.Digest
	case seen.Err != nil && !t.overdue(), t.Write != NotSent && t.since(t.Since.Writing) < t.readLag():
		return t.wait("its userdata has not been read back")
	case !t.Then.IsZero():
	case seen.Err == nil && t.Stop == Inherited && t.Sent == nil:
		// What the earlier process wrote was not stored, and the settings may have changed since. That is no fault of the pool's.
		t.Then, t.BackOff = abandoned("its VM ran again when this process took over, with other userdata than is wanted now"), true
	default:
		t.fail("the VM runs again, but the new userdata could not be read back")
	}
	t.NodeLost = false
	return t.enter(record.Undo)
}

// undo frees the slot last, so that the ledger lists every node that may carry our marks.
func (t *transition) undo() Effect {
	switch {
	case t.Doing == Save:
		return Unmark
	case t.seen.Err != nil || t.Unsaved:
		return t.wait(t.Detail)
	case t.Doing == Unmark:
		return Conclude
	}
	return Done
}

// enter begins a step, which is stored before it acts. A VM that is down does not wait for that.
func (t *transition) enter(step record.Reason) Effect {
	if step != t.Step {
		t.Step, t.Detail = step, ""
	}
	switch {
	case t.seen.Exiting && !t.MaybeDown():
		return Done
	case t.seen.Exiting || t.Unsaved:
		t.Doing, t.Unsaved, t.seen.Reply = Save, true, Reply{}
		return t.step()
	}
	return Save
}

// callOff rules out a further stop. The undo waits until an earlier one is ruled out too.
func (t *transition) callOff(outcome record.Outcome) Effect {
	if t.Then = cmp.Or(t.Then, outcome); t.Stop == NotSent {
		return t.enter(record.Undo)
	}
	return t.wait(t.Detail)
}

// wait ends the pass. The deadlines come last, so that a restart that ended well while no process was watching counts as good.
func (t *transition) wait(detail string) Effect {
	t.Detail = detail
	beforeStop := t.Step == record.Cordon || t.Step == record.Drain || t.Step == record.Stop && t.Stop != Accepted
	switch {
	case beforeStop && t.Then.IsZero() && t.drainTimedOut():
		t.BackOff = true
		return t.callOff(record.Outcomef(record.Waiting, record.DrainBlocked,
			"The drain was undone after %s: %s. Clear that; it is tried again later, after other machines.", t.DrainTimeout, cmp.Or(detail, "it did not finish")))
	case !beforeStop && t.MaybeDown() && t.overdue():
		t.lose("the VM was not running again within %s (it was %s)", t.RestartTimeout, cmp.Or(t.Status.Power, "unreadable"))
	}
	if t.Unsaved || t.seen.Exiting {
		return Wait
	}
	return SaveAndWait
}
