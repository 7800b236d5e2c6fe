package restart

import (
	"cmp"
	"context"
	"errors"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cycle"
	"github.com/userdata-scrubber/userdata-scrubber/internal/drain"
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
func (r *run) drain(ctx context.Context, evict bool) cycle.Reply {
	m := r.machine()
	if m == nil {
		return cycle.Objection(false, record.Outcome{})
	}
	in := r.input(m)
	in.Fleet = r.source.Fleet()
	d, reader := plan.DrainOf(in), drain.NewReader(ctx, r.source.Target, false)
	d.Node, d.Progress = r.state.Node, r.state.Drain
	pass := d.Next(reader, r.node, in.Now)
	err := reader.Err
	if err == nil && evict {
		err = pass.Run(ctx, r.source.Target)
	}
	if err != nil {
		return cycle.Reply{Err: err}
	}
	r.blockedBy = pass.Workload
	if pass.NoRoom {
		return cycle.Reply{BackOff: true, CallOff: record.Outcomef(record.Waiting, record.NoRoom, "The drain was undone, because %s. %s", pass.Left, plan.NoRoomAdvice)}
	}
	return cycle.Reply{Hold: pass.Left, Progress: pass.Progress}
}
