package restart

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

func (c *cycle) cordon(ctx context.Context) error {
	node, _, err := c.review(ctx)
	if node == nil || !c.durable {
		return err
	}
	if err := c.patchNode(ctx, node, mark); err != nil {
		c.detail = "the node could not be cordoned"
		return err
	}
	c.Step = record.Drain
	return nil
}

func (c *cycle) drain(ctx context.Context) error {
	node, hold, err := c.review(ctx)
	if node == nil || !c.durable {
		return err
	}
	if err := c.patchNode(ctx, node, disownLiftedCordon); err != nil {
		return err
	}
	if hold != "" {
		c.detail = hold
		return nil
	}
	left, err := c.Drainer.Pass(ctx, node)
	if err != nil {
		c.detail = cmp.Or(c.detail, "the node's pods could not be listed or evicted")
		return err
	}
	if c.detail = left; left != "" {
		return nil
	}
	c.Step, c.StopAt = record.Stop, record.Stamp(time.Now())
	if m := c.machine(); m != nil {
		if deployment := c.Source.Deployment(m); deployment != nil {
			c.Replicas = deployment.Replicas
		}
	}
	return nil
}

// review asks the plan again, with the Node as it is now. It returns that Node
// if the restart may go on, and gives up if it may not. hold says why it must
// wait: evicted pods can cause a scale-up, and to undo the drain for that would never end.
func (c *cycle) review(ctx context.Context) (node *corev1.Node, hold string, err error) {
	m := c.machine()
	if m == nil || !c.Then.IsZero() {
		c.giveUp(abandoned("the Machine is being deleted"))
		return nil, "", nil
	}
	if !c.Source.Nodes.Synced() {
		c.detail = "the target cluster could not be reached"
		return nil, "", nil
	}
	if node, err = c.Source.FreshNode(ctx, c.Node); err != nil {
		c.detail = "the target cluster could not be reached"
		return nil, "", err
	}
	c.reviewed = true
	in := c.Source.Input(m, time.Now())
	in.Pair, in.Fleet, in.VM, in.UnderWay = c.Source.PairWith(m, node), c.Fleet(), c.vm, true
	p := plan.Decide(in)
	if p.Action == plan.Read {
		if err := c.examine(ctx, in); err != nil {
			return nil, "", err
		}
		in.VM = c.vm
		p = plan.Decide(in)
	}

	switch {
	case p.Action == plan.Report && p.Record.Reason == record.PoolUnhealthy:
		hold = "its pool is not whole"
	case p.Action == plan.Report && p.Record.State == record.Waiting:
		c.giveUp(p.Record.Outcome)
	case p.Action != plan.Restart:
		c.giveUp(abandoned("the settings or the VM no longer call for it"))
	}
	switch {
	case !c.Then.IsZero():
	case m.Node != c.Node || in.Node.BootID != c.BootID || !in.VM.Status.LaunchedAt.Equal(c.LaunchedAt):
		c.giveUp(abandoned("the node has booted since it began"))
	case c.Step != record.Cordon && !in.Node.HasTaint(record.Taint):
		c.giveUp(abandoned("someone removed our taint"))
	default:
		return node, hold, nil
	}
	return nil, "", nil
}

// examine reads the VM, which also proves its identity.
func (c *cycle) examine(ctx context.Context, in plan.Input) error {
	var vm *plan.Observation
	connection, err := c.connect(ctx)
	if err == nil {
		_, vm, err = connection.Examine(ctx, in)
	}
	switch {
	case err == nil:
		c.vm, c.proven = vm, c.current
	case passing(err) || cloud.KindOf(err) == cloud.NotFound:
		c.detail = "the VM could not be read"
	default:
		c.giveUp(provider.Trouble(err))
	}
	return err
}
