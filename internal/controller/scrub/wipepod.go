package scrub

import (
	"cmp"
	"context"
	"fmt"
	"slices"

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
		return nil, nil, fmt.Errorf("read the DaemonSet %s: %w", wipeDaemonSet, err)
	}
	pods, err := c.source.Target.Core.Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: wipePodLabels})
	if err != nil {
		return nil, nil, fmt.Errorf("list the wipe's pods: %w", err)
	}
	return set, slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return nodeOf(&pod) != node }), nil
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
	if err != nil {
		return false, err
	}
	at := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return metav1.IsControlledBy(&pod, set) && pod.DeletionTimestamp == nil })
	switch {
	case at < 0 && overdue:
		return false, c.whyNoPod(ctx, set)
	case at < 0:
		return false, nil
	}
	var status corev1.ContainerStatus
	for _, candidate := range pods[at].Status.InitContainerStatuses {
		if candidate.Name == wipeContainer {
			status = candidate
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
	if overdue {
		return false, whyStuck(&pods[at], status)
	}
	return false, nil
}

func whyStuck(pod *corev1.Pod, status corev1.ContainerStatus) wipeFailure {
	reason, message := cmp.Or(pod.Status.Reason, string(pod.Status.Phase)), pod.Status.Message
	if waiting := status.State.Waiting; waiting != nil {
		reason, message = waiting.Reason, waiting.Message
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			reason, message = condition.Reason, condition.Message
		}
	}
	return wipeFailure(fmt.Sprintf("its pod gave no verdict in time (%.50s: %.300s)", reason, cmp.Or(message, "see the Events in kube-system")))
}

// whyNoPod quotes the DaemonSet's latest refusal, which only an Event holds.
func (c *Controller) whyNoPod(ctx context.Context, set metav1.Object) error {
	selector := "reason=FailedCreate,involvedObject.uid=" + string(set.GetUID())
	events, err := c.source.Target.Core.Events(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{FieldSelector: selector})
	if err != nil || len(events.Items) == 0 {
		return wipeFailure("the DaemonSet made no pod in time; check kube-controller-manager")
	}
	latest := slices.MaxFunc(events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	return wipeFailure(fmt.Sprintf("the DaemonSet made no pod in time (%.300s)", latest.Message))
}
