package restart

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cycle"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
)

// exclude labels the drained node, so that the load balancers stop sending to it.
func (r *run) exclude(ctx context.Context) (reply cycle.Reply) {
	if r.marks != nil && r.marks.Excluded {
		return cycle.Reply{Excluded: true}
	}
	m := r.machine()
	if m == nil || r.source.NodeView(r.node).Excluded || !r.mayHaveBalancers(ctx) {
		return reply
	}
	// Two restarts must not each count on the other's node.
	r.excluding.Lock()
	defer r.excluding.Unlock()
	in := r.input(m)
	in.Fleet = r.source.Fleet()
	if reply.Hold = plan.BalancersNeed(in); reply.Hold == "" {
		reply.Err = r.editMarks(ctx, exclude)
		reply.Excluded = reply.Err == nil
	}
	return reply
}

// mayHaveBalancers reports whether a Service is reached through the nodes, or whether we cannot tell.
func (c *Controller) mayHaveBalancers(ctx context.Context) (found bool) {
	err := cluster.Pages(metav1.ListOptions{}, func(options metav1.ListOptions) (*corev1.ServiceList, error) {
		if found {
			return &corev1.ServiceList{}, nil
		}
		return c.source.Target.Core.Services("").List(ctx, options)
	}, func(page *corev1.ServiceList) {
		found = found || slices.ContainsFunc(page.Items, func(s corev1.Service) bool {
			return s.Spec.Type == corev1.ServiceTypeLoadBalancer || s.Spec.Type == corev1.ServiceTypeNodePort
		})
	})
	if err != nil {
		log.FromContext(ctx).Info("Assuming that there are load balancers, since the Services could not be listed", "cause", err.Error())
	}
	return found || err != nil
}
