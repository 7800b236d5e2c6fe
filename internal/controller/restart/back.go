package restart

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cycle"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	agentLeasePrefix = "gardener-node-agent-"
	shutdownTaint    = "node.cloudprovider.kubernetes.io/shutdown"
	criticalLabel    = "node.gardener.cloud/critical-component"
)

func (r *run) readNode(ctx context.Context) (reply cycle.Reply) {
	timeout := shortTimeout
	if r.state.Booted || r.state.Status.Power == cloud.Running {
		timeout = 2 * checkTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch reply.Err = r.fetchNode(ctx); {
	case reply.Err != nil:
		if cached := r.source.Node(r.state.Node); cached != nil {
			reply.BootID = cached.BootID
		}
	case r.node == nil:
		reply.Hold = "the Node is gone"
	default:
		// The node and the cloud share a clock, which ours may not.
		node, launched := r.source.NodeView(r.node), cmp.Or(r.state.Status.LaunchedAt, r.state.StopAt)
		reply.BootID = node.BootID
		reply.Hold, reply.Err = r.lacks(ctx, node, r.state.Restart, launched)
	}
	return reply
}

// lacks says what a node still needs to count as back from its restart.
func (c *Controller) lacks(ctx context.Context, node *view.Node, restart record.Restart, launched time.Time) (string, error) {
	switch {
	case !restart.NewBoot(node.BootID):
		return "it has not reported a new boot", nil
	case !c.source.Settings.Gate.Up(node):
		return "it is not Ready, or has a startup taint", nil
	case node.HasTaint(shutdownTaint):
		return "it still has the taint " + shutdownTaint, nil
	}
	switch lease, err := c.source.Target.Coordination.Leases(metav1.NamespaceSystem).Get(ctx, agentLeasePrefix+node.Name, metav1.GetOptions{}); {
	case apierrors.IsNotFound(err):
	case err != nil:
		return "", fmt.Errorf("read the agent's Lease: %w", err)
	case lease.Spec.RenewTime == nil || !lease.Spec.RenewTime.After(launched):
		return "its agent has not renewed its Lease", nil
	}
	if len(restart.Daemons) == 0 {
		return "", nil
	}
	ready, present, err := c.criticalDaemons(ctx, node.Name, launched)
	for _, name := range restart.Daemons {
		// After a restart has ended, a DaemonSet with no pod on the node may have been removed as the cure.
		if !slices.Contains(ready, name) && (restart.Step != record.RestartFailed || slices.Contains(present, name)) {
			return "DaemonSet " + name + " has no Ready pod on it that started after the boot", err
		}
	}
	return "", err
}

// criticalDaemons names the critical DaemonSets that have a pod on the node, and those whose pod is Ready in containers started since then.
func (c *Controller) criticalDaemons(ctx context.Context, node string, since time.Time) (ready, present []string, err error) {
	pods, err := c.source.Target.Core.Pods("").List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()})
	if err != nil {
		return nil, nil, fmt.Errorf("list pods: %w", err)
	}
	for _, pod := range pods.Items {
		owner := metav1.GetControllerOfNoCopy(&pod)
		if owner == nil || owner.Kind != "DaemonSet" || pod.Labels[criticalLabel] != "true" && pod.Spec.PriorityClassName != "system-node-critical" {
			continue
		}
		name := pod.Namespace + "/" + owner.Name
		present = append(present, name)
		isReady := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
		// Until the kubelet has looked, the status is the one from before the stop.
		stale := slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
			return c.State.Running == nil || c.State.Running.StartedAt.Time.Before(since.Truncate(time.Second))
		})
		if isReady && !stale && pod.DeletionTimestamp == nil {
			ready = append(ready, name)
		}
	}
	return ready, present, nil
}
