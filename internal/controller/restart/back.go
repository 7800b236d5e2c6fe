package restart

import (
	"cmp"
	"context"
	"fmt"

	mcm "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const agentLeasePrefix = "gardener-node-agent-"

func (c *cycle) waitForNode(ctx context.Context) error {
	down := c.status.Power == cloud.Stopped || c.status.Power == cloud.Stopping
	if !c.booted && down && !c.bootedSince(c.hurriedNode(ctx)) {
		// An accepted start can fall back to stopped.
		c.Step = record.Start
		return nil
	}
	missing, err := c.missing(ctx)
	if err != nil {
		// Not seeing the node is no proof that it is away.
		c.detail = "the target cluster could not be reached"
		return err
	}
	if c.detail = missing; missing != "" {
		if c.overdue() {
			c.fail("the node was not back within %s (%s)", c.Source.Settings.RestartTimeout, missing)
			// Unless the VM is known to run, it might be down because of us.
			if c.NodeLost, c.Step = true, record.Undo; !c.booted && c.status.Power != cloud.Running {
				c.Step = record.Start
			}
		}
		return nil
	}
	// MCM takes a moment to notice, in which the pool would look unhealthy to every waiting machine.
	if m := c.machine(); m != nil && m.Phase == mcm.MachineUnknown && !c.overdue() {
		c.detail = "MCM has not yet seen it"
		return nil
	}
	if c.Written == nil {
		value, _ := c.value()
		if c.sent != nil {
			value = *c.sent // the replacement may have changed since
		}
		if err := c.readBack(ctx, value); err != nil && !c.overdue() {
			return err
		}
	}
	if c.Written == nil && c.Then.IsZero() {
		c.fail("the VM runs again, but the new userdata could not be read back")
	}
	c.NodeLost, c.Step = false, record.Undo
	return nil
}

// missing says what the node still lacks to count as back.
func (c *cycle) missing(ctx context.Context) (string, error) {
	// The next look at the VM must not wait long for a cluster that is away.
	ctx, cancel := context.WithTimeout(ctx, lastCheckTimeout)
	defer cancel()
	object, err := c.Source.FreshNode(ctx, c.Node)
	if err != nil || object == nil {
		return "the Node is gone", err
	}
	if err := c.patchNode(ctx, object, disownLiftedCordon); err != nil {
		log.FromContext(ctx).Info("Could not note that our cordon was lifted", "cause", err.Error())
	}
	node := c.Source.NodeView(object)
	if !c.bootedSince(node) {
		return "it has not reported a new boot", nil
	}
	c.booted = true
	if !c.Source.Settings.Gate.Up(node) {
		return "it is not Ready, or has a startup taint", nil
	}
	lease, err := c.Source.Target.Coordination.Leases(metav1.NamespaceSystem).Get(ctx, agentLeasePrefix+c.Node, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return "", nil
	case err != nil:
		return "", fmt.Errorf("read the agent's Lease: %w", err)
	}
	// The node and the cloud share a clock, which ours may not.
	if renewed := lease.Spec.RenewTime; renewed == nil || !renewed.After(cmp.Or(c.status.LaunchedAt, c.StopAt)) {
		return "its agent has not renewed its Lease", nil
	}
	return "", nil
}

func (c *cycle) bootedSince(node *view.Node) bool { return newBoot(node, &c.Restart) }

func newBoot(node *view.Node, restart *record.Restart) bool {
	return node != nil && node.BootID != "" && node.BootID != restart.BootID
}

// hurriedNode returns the Node as it is now, or else as it was last seen.
func (c *cycle) hurriedNode(ctx context.Context) *view.Node {
	ctx, cancel := context.WithTimeout(ctx, hurriedTimeout)
	defer cancel()
	if node, _ := c.Source.FreshNode(ctx, c.Node); node != nil {
		return c.Source.NodeView(node)
	}
	return c.Source.Node(c.Node)
}
