// Package drain says what a drain would meet, and makes one pass of evictions.
// Its decisions read the cluster only through Cluster. Nothing in it waits.
package drain

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

const (
	safeToEvict  = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	doNotDisrupt = "karpenter.sh/do-not-disrupt"
)

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func live(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && !finished(pod) }

func ready(pod *corev1.Pod) bool {
	return live(pod) && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func scheduled(pod *corev1.Pod) bool { return live(pod) && pod.Spec.NodeName != "" }

// unschedulable is false for a pod that waits for others to be preempted.
func unschedulable(pod *corev1.Pod) bool {
	return live(pod) && pod.Status.NominatedNodeName == "" && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable
	})
}

// movable is false for pods that belong to the node, or that have no work left to lose.
func movable(pod *corev1.Pod) bool {
	_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
	owner := metav1.GetControllerOfNoCopy(pod)
	return !static && !finished(pod) && (owner == nil || owner.Kind != "DaemonSet" && owner.Kind != "Node")
}

// notePin restates a nodeName in the pod's template, which only its managed fields show, in the scheduler's terms:
// no taint keeps its successor off the node, and no other node takes it.
func notePin(pod *corev1.Pod) {
	if slices.ContainsFunc(pod.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == "kube-controller-manager" && entry.FieldsV1 != nil && strings.Contains(entry.FieldsV1.GetRawString(), `"f:nodeName"`)
	}) {
		only := corev1.NodeSelectorRequirement{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{pod.Spec.NodeName}}
		pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		pod.Spec.Affinity = ptr.To(ptr.Deref(pod.Spec.Affinity, corev1.Affinity{}))
		pod.Spec.Affinity.NodeAffinity = &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{only}}},
		}}
	}
}

// blocker says why the pod must not be disrupted, whatever the budgets allow.
func blocker(pod *corev1.Pod) string {
	owner := metav1.GetControllerOfNoCopy(pod)
	wish, hasWish := pod.Annotations[doNotDisrupt]
	switch {
	case !live(pod):
	// Checked for pods that belong to the node as well, since the stop disrupts them.
	case hasWish && !isFalse(wish):
		return describe(pod, "has the annotation "+doNotDisrupt)
	case !movable(pod):
	case isFalse(pod.Annotations[safeToEvict]):
		return describe(pod, "has the annotation "+safeToEvict+`: "false"`)
	case owner == nil:
		return describe(pod, "has no controller that would create it again")
	case owner.Kind == "Job":
		return describe(pod, "belongs to a Job that is still running")
	case pod.Spec.RestartPolicy == corev1.RestartPolicyNever, pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure:
		return describe(pod, fmt.Sprintf("runs once (restartPolicy: %s), and has not ended", pod.Spec.RestartPolicy))
	}
	return ""
}

func isFalse(value string) bool { return strings.EqualFold(strings.TrimSpace(value), "false") }

func describe(pod *corev1.Pod, what string) string {
	return fmt.Sprintf("pod %s/%s %s", pod.Namespace, pod.Name, what)
}

// workloadOf names the pod's owner. The ReplicaSets of a Deployment count as one, or a rollout would hide its last ready replica.
func workloadOf(pod *corev1.Pod) record.Workload {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return ""
	}
	kind, name := owner.Kind, owner.Name
	group, _, _ := strings.Cut(owner.APIVersion, "/")
	if group != appsv1.GroupName {
		kind += "." + group
	} else if deployment, ok := strings.CutSuffix(name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); ok && kind == "ReplicaSet" {
		kind, name = "Deployment", deployment
	}
	return record.Workload(pod.Namespace + "/" + kind + "/" + name)
}

func count[T any](items []T, matches func(T) bool) (n int) {
	for _, item := range items {
		if matches(item) {
			n++
		}
	}
	return n
}

func filter[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}
