package scrub

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/userdata-scrubber/userdata-scrubber/internal/wipe"
)

// These are as in the chart's node-wipe.yaml.
const (
	wipeDaemonSet = "userdata-scrubber-wipe"
	wipeContainer = "wipe"
	wipePodLabels = "app.kubernetes.io/name=userdata-scrubber,app.kubernetes.io/component=wipe"
)

// wipeFailure is a clause that says why a node wipe did not succeed.
type wipeFailure string

func (f wipeFailure) Error() string { return string(f) }

// wipePods returns the DaemonSet, and the pods with its labels that are on the node or meant for it.
func (c *Controller) wipePods(ctx context.Context, node string) (metav1.Object, []corev1.Pod, error) {
	daemonSets := c.source.Target.Metadata.Resource(appsv1.SchemeGroupVersion.WithResource("daemonsets"))
	set, err := daemonSets.Namespace(metav1.NamespaceSystem).Get(ctx, wipeDaemonSet, metav1.GetOptions{})
	// The right to read it is installed with it.
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return nil, nil, wipeFailure("the DaemonSet kube-system/" + wipeDaemonSet + " is missing or may not be read; set nodeWipe.enabled for the target cluster's release too")
	}
	if err != nil {
		return nil, nil, err
	}
	pods, err := c.source.Target.Core.Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: wipePodLabels})
	return set, slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return nodeOf(&pod) != node }), err
}

// nodeOf also knows the node of a pod that is not scheduled, which the DaemonSet controller names in its affinity.
func nodeOf(pod *corev1.Pod) string {
	if affinity := pod.Spec.Affinity; pod.Spec.NodeName == "" && affinity != nil && affinity.NodeAffinity != nil {
		for _, term := range ptr.Deref(affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution, corev1.NodeSelector{}).NodeSelectorTerms {
			if len(term.MatchFields) == 1 && len(term.MatchFields[0].Values) == 1 {
				return term.MatchFields[0].Values[0]
			}
		}
	}
	return pod.Spec.NodeName
}

// readVerdict reports whether the DaemonSet's pod on the node has confirmed the wipe. Once overdue, no verdict is a failure.
func (c *Controller) readVerdict(ctx context.Context, node string, overdue bool) (wiped bool, err error) {
	set, pods, err := c.wipePods(ctx, node)
	var status corev1.ContainerStatus
	for _, pod := range pods {
		for _, candidate := range pod.Status.InitContainerStatuses {
			if candidate.Name == wipeContainer && metav1.IsControlledBy(&pod, set) && pod.DeletionTimestamp == nil {
				status = candidate
			}
		}
	}
	if ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated); ended != nil {
		switch verdict := wipe.ParseVerdict(ended.Message); {
		case verdict.Clean():
			return true, nil
		case verdict == wipe.Unconfirmed:
			return false, wipeFailure(fmt.Sprintf("%s, and its container ended with code %d (%.50s)", verdict.Meaning(), ended.ExitCode, ended.Reason))
		case verdict != wipe.Busy || overdue: // the kubelet runs a busy one again
			return false, wipeFailure(verdict.Meaning())
		}
	}
	if err != nil || !overdue {
		return false, err
	}
	return false, wipeFailure(fmt.Sprintf("no pod gave a verdict in time (%.400s)", c.whyStuck(ctx, status)))
}

// whyStuck quotes the container's status, or else the latest warning: only an Event says why a pod was not made or scheduled.
func (c *Controller) whyStuck(ctx context.Context, status corev1.ContainerStatus) string {
	if waiting := status.State.Waiting; waiting != nil && waiting.Message != "" {
		return waiting.Reason + ": " + waiting.Message
	}
	events, err := c.source.Target.Core.Events(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{FieldSelector: "type=Warning"})
	ours := slices.DeleteFunc(events.Items, func(event corev1.Event) bool { return !strings.HasPrefix(event.InvolvedObject.Name, wipeDaemonSet) })
	if err != nil || len(ours) == 0 {
		return "no Event in kube-system says why; check kube-controller-manager and the kubelet"
	}
	latest := slices.MaxFunc(ours, func(a, b corev1.Event) int { return lastSeen(a).Compare(lastSeen(b)) })
	return "the latest warning is about " + latest.InvolvedObject.Name + ": " + latest.Message
}

// lastSeen also serves the scheduler's Events, which have no LastTimestamp.
func lastSeen(event corev1.Event) time.Time {
	return cmp.Or(event.LastTimestamp, event.CreationTimestamp).Time
}
