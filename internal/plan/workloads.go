package plan

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/drain"
	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// DrainOf returns the drain of the machine's node, as it would begin. Input.Fleet must be set.
func DrainOf(in Input) drain.Drain {
	d := drain.Drain{
		Node: in.Machine.Node, Self: in.Self, Ready: in.Fleet.ready,
		Downtime: in.Policy.Accepts(policy.Downtime), TightBudgets: in.Policy.Accepts(policy.TightBudgets),
	}
	if stored := in.Machine.OwnRecord(); stored != nil {
		d.BlockedBy = stored.BlockedBy
	}
	if in.Ledger != nil {
		for _, name := range slices.Sorted(maps.Keys(in.Ledger.Restarts)) {
			if name != in.Machine.Name {
				d.Others = append(d.Others, in.Ledger.Restarts[name].Restart)
			}
		}
	}
	return d
}

// beforeDrain lets a restart pass that is under way, since each pass of its drain makes those checks itself.
func beforeDrain(check func(Input) record.Verdict) func(Input) record.Verdict {
	return func(in Input) record.Verdict {
		if in.UnderWay {
			return pass
		}
		return check(in)
	}
}

// forecastPasses is the verdict where the forecast shows nothing against the restart.
func forecastPasses(in Input) record.Verdict {
	switch {
	case in.Drain == nil || in.Drain.Partial:
		return unknown
	case len(in.Drain.Missing) > 0:
		return record.Verdict{Result: record.Unknown, Outcome: record.Outcome{Message: lacking(in.Drain)}}
	}
	return pass
}

func lacking(f *drain.Forecast) string {
	if len(f.Missing) == 0 {
		return ""
	}
	return "The role in the target cluster lacks: " + strings.Join(f.Missing, ", ") + "."
}

func oldEnough(in Input) record.Verdict {
	until := in.Machine.Created.Add(time.Duration(in.Policy.MinAge))
	switch {
	case in.Policy.MinAge == 0, !until.After(in.Now), in.Policy.Sources[policy.KeyMode] == policy.FromMachine, in.VM.Risky():
		return pass
	case in.Drain == nil:
		return unknown
	case in.Drain.Pods == 0:
		return pass
	}
	return waiting(record.TooYoung, "The machine is younger than min-age (%s), so its pods are left in peace until %s.",
		in.Policy.MinAge, until.UTC().Format(time.RFC3339)).Lasting(until)
}

func drainCanFinish(in Input) record.Verdict {
	switch stored := in.Machine.OwnRecord(); {
	case stored != nil && stored.NotBefore.After(in.Now) && (stored.Reason == record.DrainBlocked || stored.Reason == record.NoRoom):
		return waiting(stored.Reason, "%s", stored.Message).Lasting(stored.NotBefore)
	case stored != nil && stored.NotBefore.After(in.Now):
		return waiting(record.DrainBlocked, "The last restart was undone. The next is not begun before %s.", stored.NotBefore.Format(time.RFC3339)).Lasting(stored.NotBefore)
	case in.Drain == nil || in.Drain.Blocker == "":
		return forecastPasses(in)
	case in.Drain.Rival != "", in.Ledger.Recovering(in.Now)[in.Drain.Unready] > 0 && workloadsRecovered(in).Result == record.Fail:
		return unknown // another restart is the cause, which a later guard names
	}
	return waiting(record.DrainBlocked, "The drain was not begun, because %s. It begins once that pod has moved or may be evicted.", in.Drain.Blocker)
}

func roomElsewhere(in Input) record.Verdict {
	switch {
	case in.Drain == nil || in.Drain.NoRoom == "":
		return forecastPasses(in)
	case in.Drain.Rival != "", otherNodeReady(in).Result == record.Fail:
		return unknown // a later guard names the cause
	}
	return waiting(record.NoRoom, "%s", strings.TrimSpace("The drain was not begun, because "+in.Drain.NoRoom+". "+NoRoomAdvice+" "+lacking(in.Drain)))
}

// NoRoomAdvice ends a message of the reason NoRoom.
const NoRoomAdvice = "Make room for it, or set accept-risks: downtime."

func noRival(in Input) record.Verdict {
	if in.Drain == nil || in.Drain.Rival == "" {
		return forecastPasses(in)
	}
	return waiting(record.WorkloadsRecovering, "The restart of node %s must end first, since both need %s.", in.Drain.Rival, in.Drain.Rivalry)
}

func workloadsRecovered(in Input) record.Verdict {
	switch recovering := in.Ledger.Recovering(in.Now); {
	case in.Policy.Accepts(policy.Downtime):
	case in.Ledger == nil:
		return unknown
	case len(recovering) > 0:
		return waiting(record.WorkloadsRecovering, "%s has fewer ready replicas than before the last drain. The next waits for that until %s.",
			slices.Min(slices.Collect(maps.Keys(recovering))), in.Ledger.Recovery.Until.Format(time.RFC3339)).Lasting(in.Ledger.Recovery.Until)
	}
	return pass
}
