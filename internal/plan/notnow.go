package plan

import (
	"cmp"
	"slices"
	"strings"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// NotNow holds the guards that pass with time. Those that last come first, so
// that a waiting machine's record does not change with each restart of another.
var NotNow = []Guard{
	{"NotPaused", notPaused},
	{"PoolNotHalted", poolNotHalted},
	{"InWindow", inWindow},
	{"NotPreserved", onNode(notPreserved)},
	{"NotUpdatingInPlace", onNode(notUpdatingInPlace)},
	{"PoolSteady", poolSteady},
	{"NotMarkedForDeletion", onNode(notMarkedForDeletion)},
	{"NotCordoned", onNode(notCordoned)},
	{"OldEnough", beforeDrain(oldEnough)},
	{"DrainCanFinish", beforeDrain(drainCanFinish)},
	{"RoomElsewhere", beforeDrain(onNode(roomElsewhere))},
	{"PlaceFree", slotFree},
	{"NoCompetingDrain", beforeDrain(noRival)},
	{"WorkloadsRecovered", beforeDrain(workloadsRecovered)},
	{"OtherNodeReady", onNode(otherNodeReady)},
	{"BalancersCanSpare", onNode(balancersCanSpare)},
	{"PoolHealthy", poolHealthy},
	{"ClusterHealthy", clusterHealthy},
}

// Fleeting reports whether a reason for waiting can come and go with each restart of another machine.
func Fleeting(reason record.Reason) bool {
	return slices.Contains([]record.Reason{record.RestartLimit, record.NoOtherNode, record.PoolUnhealthy, record.ClusterUnhealthy, record.WorkloadsRecovering}, reason)
}

// hold returns the report of a guard that failed, with when time alone may lift it.
func (in Input) hold(verdict record.Verdict) Plan {
	p := in.report(verdict.Outcome)
	p.RetryAt = verdict.Until
	return p
}

func waiting(reason record.Reason, format string, args ...any) record.Verdict {
	return record.Failf(record.Waiting, reason, format, args...)
}

func poolNotHalted(in Input) record.Verdict {
	if in.Ledger == nil {
		return unknown
	}
	for _, pool := range []string{in.Machine.Pool(), in.Machine.UnlinkedPool()} {
		if machine, _, halted := in.Ledger.HaltOf(pool); halted {
			return waiting(record.PoolHalted, "Pool %s is halted after the bad restart of %s. Find the cause, then run `userdata-scrubber resume %s`.", pool, machine, pool)
		}
	}
	return pass
}

func inWindow(in Input) record.Verdict {
	window := in.Policy.Window
	if window.Contains(in.Now) {
		return pass
	}
	opens := window.NextOpen(in.Now)
	return waiting(record.OutsideWindow, "The restart window (%s) next opens on %s.", window, opens.Format("Mon 2006-01-02 15:04 MST")).Lasting(opens)
}

func notPreserved(in Input) record.Verdict {
	// The Node's annotation wins over the Machine's.
	wish := strings.ToLower(strings.TrimSpace(cmp.Or(in.Node.Preserve, in.Machine.Preserve, "false")))
	if wish == "false" && !in.Node.Preserved && !in.Machine.Preserved {
		return pass
	}
	return waiting(record.Preserved, "The machine is preserved, or would be if it failed. It is restarted once node.machine.sapcloud.io/preserve is gone.")
}

func notUpdatingInPlace(in Input) record.Verdict {
	if in.Node.InPlaceMark == "" {
		return pass
	}
	return waiting(record.UpdatingInPlace, "The node is part of an in-place update (%s), which must end first.", in.Node.InPlaceMark)
}

func poolSteady(in Input) record.Verdict {
	switch d := in.Deployment; {
	case d == nil:
	case d.Frozen:
		return waiting(record.PoolFrozen, "MCM has frozen MachineDeployment %s. See its conditions.", d.Name)
	case d.Rolling, d.Class != "" && d.Class != in.Machine.Class:
		return waiting(record.PoolRolling, "MachineDeployment %s is rolling, which must end first.", d.Name)
	}
	return pass
}

func notMarkedForDeletion(in Input) record.Verdict {
	if mark := cmp.Or(in.Node.DeletionMark, in.DeletionMark()); mark != "" {
		return waiting(record.MarkedForDeletion, "Someone is about to remove the machine (%s), and its userdata goes with it.", mark)
	}
	return pass
}

// DeletionMark names what shows that someone chose to remove the Machine, or returns "".
func (in Input) DeletionMark() string {
	switch d := in.Deployment; {
	case d != nil && d.Deleting:
		return "its MachineDeployment is being deleted"
	case d != nil && slices.Contains(d.Doomed, in.Machine.Name):
		return "the autoscaler's request on its MachineDeployment"
	}
	return in.Machine.DeletionMark
}

func notCordoned(in Input) record.Verdict {
	if !in.Node.Cordoned || in.Node.OurCordon {
		return pass
	}
	return waiting(record.NodeCordoned, "Someone else has cordoned node %s. It is restarted once it is uncordoned.", in.Node.Name)
}

func slotFree(in Input) record.Verdict {
	if in.MaxConcurrentRestarts == 0 {
		return waiting(record.RestartLimit, "This cloud needs a restart, and --max-concurrent-restarts=0 allows none.")
	}
	if in.Ledger == nil {
		return unknown
	}
	if in.UnderWay || in.Fleet.SlotsTaken(in.Ledger) < in.MaxConcurrentRestarts {
		return pass
	}
	for _, pool := range in.Ledger.HaltedPools() {
		if in.Ledger.HoldsSlot(pool) {
			return waiting(record.RestartLimit, "--max-concurrent-restarts (%d) is reached, counting a node of pool %s that did not come back. "+
				"`userdata-scrubber resume %s` frees its place.", in.MaxConcurrentRestarts, pool, pool)
		}
	}
	return waiting(record.RestartLimit, "--max-concurrent-restarts (%d) is reached. The machine waits for its turn.", in.MaxConcurrentRestarts)
}

func otherNodeReady(in Input) record.Verdict {
	switch {
	case in.Fleet == nil:
		return unknown
	case in.Fleet.hasRoomBeside(in.Node, in.Ledger):
		return pass
	}
	return waiting(record.NoOtherNode, "No other Ready, schedulable node could take this node's pods. Add one to have it scrubbed.")
}

func poolHealthy(in Input) record.Verdict {
	if in.Fleet == nil {
		return unknown
	}
	if sick := in.Fleet.unhealthy(in.Machine, in.Ledger); sick != "" {
		return waiting(record.PoolUnhealthy, "Machine %s of the same pool is not Running, or its node is not Ready. The pool must be whole first.", sick)
	}
	if in.Deployment != nil && in.Deployment.Changing {
		return waiting(record.PoolUnhealthy, "MachineDeployment %s is scaling or being changed, which must end first.", in.Deployment.Name)
	}
	return pass
}

// watchdogPercent is the share of expired node Leases at which Gardener's dependency-watchdog scales MCM to zero.
const watchdogPercent = 60

func clusterHealthy(in Input) record.Verdict {
	if in.Fleet == nil {
		return unknown
	}
	if down, all := in.Fleet.downWith(in.Machine.Node, in.Ledger); 100*down < watchdogPercent*all {
		return pass
	}
	return waiting(record.ClusterUnhealthy, "With this one, %d%% or more of the cluster's nodes would be down, and MCM might not replace a machine that fails. "+
		"The others must be Ready first.", watchdogPercent)
}
