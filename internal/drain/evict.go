package drain

import (
	"context"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster"
)

// Run sends the pass's evictions. If one is refused, the pass then says so.
func (p *Pass) Run(ctx context.Context, target *cluster.Client) error {
	for _, pod := range p.Evict {
		eviction := &policyv1.Eviction{
			ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
			// A StatefulSet may have made a pod of the same name on another node since the list.
			DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
		}
		// Without MaxRetries the client would sleep on a budget's Retry-After.
		err := target.Policy.RESTClient().Post().AbsPath("/api/v1").Namespace(pod.Namespace).Resource("pods").Name(pod.Name).
			SubResource("eviction").Body(eviction).MaxRetries(0).Do(ctx).Error()
		switch {
		case err == nil, apierrors.IsNotFound(err), apierrors.IsConflict(err):
		case ctx.Err() != nil:
			return err
		case apierrors.IsTooManyRequests(err):
			p.Left, p.Workload = describe(pod, overBudget), workloadOf(pod)
		default:
			p.Left, p.Workload = describe(pod, "cannot be evicted: "+err.Error()), workloadOf(pod)
		}
	}
	return nil
}
