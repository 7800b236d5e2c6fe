package restart

import (
	"cmp"
	"context"
	"errors"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cycle"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// review asks the plan whether the restart may go on.
func (r *run) review(ctx context.Context, fresh bool) cycle.Reply {
	m, vm := r.machine(), r.vm
	if r.vm = nil; m == nil || m.Node != r.state.Node {
		return cycle.Objection(false, record.Outcome{})
	}
	if !r.source.Nodes.Synced() {
		return cycle.Reply{Err: errors.New("the Nodes have not been listed yet")}
	}
	stale := r.source.Stale()
	if vm != nil { // the stop comes next
		stale = r.source.ConfirmRestart(ctx, m)
		m = cmp.Or(r.machine(), m)
	}
	in := r.input(m)
	if fresh {
		if err := r.fetchNode(ctx); err != nil {
			return cycle.Reply{Err: err}
		}
		in.Pair = r.source.PairWith(m, r.node)
	}
	in.Fleet, in.VM, in.UnderWay = r.source.Fleet(), vm, true
	p := plan.Decide(in)
	reply := cycle.Objection(p.Action == plan.Restart, p.Record.Outcome)
	if stale != nil {
		reply.Hold = plan.ErrStaleCache.Error()
	}
	if in.Node != nil {
		reply.BootID, reply.Tainted = in.Node.BootID, in.Node.HasTaint(record.Taint)
	}
	return reply
}

// drain says what is left on the node that review read, after a pass of evictions if evict is set.
func (r *run) drain(ctx context.Context, evict bool) (reply cycle.Reply) {
	if evict {
		reply.Hold, reply.Err = r.drainer.Pass(ctx, r.node)
	} else {
		reply.Hold, reply.Err = r.drainer.Left(ctx, r.node)
	}
	return reply
}
