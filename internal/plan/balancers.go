package plan

import (
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// rejoinDelays is, in balancer delays, how long a node is given to pass the balancers' checks again.
const rejoinDelays = 3

// BalancersNeed says why the node must not leave the load balancers yet, or returns "". It needs Input.Fleet.
func BalancersNeed(in Input) string {
	switch {
	case in.Now.Before(in.balancersSettleAt()):
		return "the load balancers are still taking the last restarted node back"
	case !in.Fleet.anyOpen(func(other *view.Node) bool { return other.Name != in.Machine.Node && !other.Excluded }):
		return "it is the last node that the load balancers can send to"
	}
	return ""
}

func (in Input) balancersSettleAt() time.Time {
	if in.Ledger == nil || in.Ledger.RejoinedAt.IsZero() {
		return time.Time{}
	}
	return in.Ledger.RejoinedAt.Add(rejoinDelays * in.BalancerDelay)
}

// balancersCanSpare foresees BalancersNeed, so that no pod is evicted only to wait. Other nodes'
// labels are the sign that there are balancers: a plan does not list the Services.
func balancersCanSpare(in Input) record.Verdict {
	switch {
	case in.UnderWay || in.BalancerDelay == 0 || in.Node.Excluded:
		return pass
	case in.Fleet == nil || in.Ledger == nil:
		return unknown
	case in.Now.Before(in.balancersSettleAt()):
		return waiting(record.WorkloadsRecovering, "The load balancers are given time to take the last restarted node back.").Lasting(in.balancersSettleAt())
	case BalancersNeed(in) != "":
		return waiting(record.NoOtherNode, "Every other Ready, schedulable node is excluded from the load balancers. Add one that is not to have it scrubbed.")
	}
	return pass
}
