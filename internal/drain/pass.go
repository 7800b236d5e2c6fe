package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster"
)

// criticalPriority is that of system-cluster-critical.
const criticalPriority = 2_000_000_000

// Drainer evicts the pods of a node.
type Drainer struct {
	Target *cluster.Client
	// Self is the pod that this process runs in, if any.
	Self types.NamespacedName
}

// remains is what stands between a node and its stop.
type remains struct {
	// pods is the group that is to leave next.
	pods    []*corev1.Pod
	blocker string
	volume  string
}

func (r remains) String() string {
	if r.blocker == "" && len(r.pods) > 0 {
		return describe(r.pods[0], "has not left the node")
	}
	return cmp.Or(r.blocker, r.volume)
}

// Left names something that is still on the node, or returns "" for a drained one.
func (d Drainer) Left(ctx context.Context, node *corev1.Node) (string, error) {
	left, err := d.look(ctx, node)
	return left.String(), err
}

// Pass evicts what may go now, and then answers as Left would have before it.
func (d Drainer) Pass(ctx context.Context, node *corev1.Node) (string, error) {
	left, err := d.look(ctx, node)
	if err != nil || left.blocker != "" {
		// No pod is disturbed for a drain that cannot finish.
		return left.String(), err
	}
	var refusal string
	for _, pod := range left.pods {
		if pod.DeletionTimestamp != nil {
			continue
		}
		switch err := d.evict(ctx, pod); {
		case err == nil, apierrors.IsNotFound(err), apierrors.IsConflict(err):
		case ctx.Err() != nil:
			return left.String(), err
		case apierrors.IsTooManyRequests(err):
			refusal = cmp.Or(refusal, describe(pod, "cannot be evicted without breaking its disruption budget"))
		default:
			refusal = cmp.Or(refusal, describe(pod, "cannot be evicted: "+err.Error()))
		}
	}
	return cmp.Or(refusal, left.String()), nil
}

func (d Drainer) look(ctx context.Context, node *corev1.Node) (remains, error) {
	var left remains
	var stayingClaims int
	err := eachPod(ctx, d.Target, onNode(node.Name), func(pod *corev1.Pod) {
		left.blocker = cmp.Or(left.blocker, blocker(pod))
		switch {
		case finished(pod):
		case !mustLeave(pod):
			stayingClaims += attachable(pod)
		case len(left.pods) == 0 || d.turn(pod) < d.turn(left.pods[0]):
			left.pods = []*corev1.Pod{pod}
		case d.turn(pod) == d.turn(left.pods[0]):
			left.pods = append(left.pods, pod)
		}
	})
	// The volumes of pods that stay are never detached: they stay mounted, and there are no more of them than claims.
	for _, volume := range node.Status.VolumesAttached {
		if len(node.Status.VolumesAttached) > stayingClaims || !slices.Contains(node.Status.VolumesInUse, volume.Name) {
			left.volume = fmt.Sprintf("volume %s is still attached", volume.Name)
		}
	}
	return left, err
}

// turn orders evictions: others may need critical pods while they shut down, and all need us.
func (d Drainer) turn(pod *corev1.Pod) int {
	switch {
	case pod.Namespace == d.Self.Namespace && pod.Name == d.Self.Name:
		return 2
	case pod.Spec.Priority != nil && *pod.Spec.Priority >= criticalPriority:
		return 1
	}
	return 0
}

func attachable(pod *corev1.Pod) (count int) {
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil || volume.Ephemeral != nil || volume.AWSElasticBlockStore != nil {
			count++
		}
	}
	return count
}

func (d Drainer) evict(ctx context.Context, pod *corev1.Pod) error {
	eviction := &policyv1.Eviction{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		// A StatefulSet may have made a pod of the same name on another node since the list.
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
	}
	// Without MaxRetries the client would sleep on a budget's Retry-After.
	return d.Target.Policy.RESTClient().Post().AbsPath("/api/v1").Namespace(pod.Namespace).Resource("pods").Name(pod.Name).
		SubResource("eviction").Body(eviction).MaxRetries(0).Do(ctx).Error()
}
