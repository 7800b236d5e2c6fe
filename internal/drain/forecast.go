// Package drain says what a drain would evict and what would block it, and
// makes one pass of evictions. Nothing in it waits.
package drain

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const (
	safeToEvict  = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	doNotDisrupt = "karpenter.sh/do-not-disrupt"
)

// Forecast is what a drain of one node would meet.
type Forecast struct {
	// Pods is how many would be evicted.
	Pods int
	// Blocker names a pod that would keep the drain from finishing, and says why.
	Blocker string
}

func (f *Forecast) add(pod *corev1.Pod, budgets budgets) {
	if mustLeave(pod) {
		f.Pods++
	}
	if f.Blocker == "" {
		f.Blocker = blocker(pod)
	}
	if f.Blocker == "" && mustLeave(pod) {
		f.Blocker = budgets.blocker(pod)
	}
}

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// mustLeave is false for pods that belong to the node, or that have no work left to lose.
func mustLeave(pod *corev1.Pod) bool {
	_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
	owner := metav1.GetControllerOfNoCopy(pod)
	return !static && !finished(pod) && (owner == nil || owner.Kind != "DaemonSet" && owner.Kind != "Node")
}

// blocker says why the pod must not be disrupted, whatever the budgets allow.
func blocker(pod *corev1.Pod) string {
	if finished(pod) || pod.DeletionTimestamp != nil {
		return ""
	}
	owner := metav1.GetControllerOfNoCopy(pod)
	wish, hasWish := pod.Annotations[doNotDisrupt]
	var why string
	switch {
	// Checked for pods that stay as well, since the stop disrupts them.
	case hasWish && !isFalse(wish):
		why = "has the annotation " + doNotDisrupt
	case !mustLeave(pod):
		return ""
	case isFalse(pod.Annotations[safeToEvict]):
		why = "has the annotation " + safeToEvict + `: "false"`
	case owner == nil:
		why = "has no controller that would create it again"
	case owner.Kind == "Job":
		why = "belongs to a Job that is still running"
	default:
		return ""
	}
	return describe(pod, why)
}

func isFalse(value string) bool { return strings.EqualFold(strings.TrimSpace(value), "false") }

func describe(pod *corev1.Pod, what string) string {
	return fmt.Sprintf("pod %s/%s %s", pod.Namespace, pod.Name, what)
}

type budget struct {
	name        string
	selector    labels.Selector
	allowed     bool
	evictsUnfit bool
}

// budgets holds the disruption budgets by namespace.
type budgets map[string][]budget

func (b budgets) add(pdb *policyv1.PodDisruptionBudget) {
	selector, err := metav1.LabelSelectorAsSelector(pdb.Spec.Selector)
	if err != nil {
		return // the API server, too, lets such a budget match nothing
	}
	status, unhealthy := pdb.Status, pdb.Spec.UnhealthyPodEvictionPolicy
	b[pdb.Namespace] = append(b[pdb.Namespace], budget{
		name:     pdb.Name,
		selector: selector,
		allowed:  status.DisruptionsAllowed > 0 && status.ObservedGeneration >= pdb.Generation,
		evictsUnfit: unhealthy != nil && *unhealthy == policyv1.AlwaysAllow ||
			status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy,
	})
}

// blocker foresees a refusal by the rules of the eviction API.
func (b budgets) blocker(pod *corev1.Pod) string {
	if pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodPending {
		return ""
	}
	var covering []budget
	for _, candidate := range b[pod.Namespace] {
		if candidate.selector.Matches(labels.Set(pod.Labels)) {
			covering = append(covering, candidate)
		}
	}
	switch {
	case len(covering) == 0:
		return ""
	case len(covering) > 1:
		return describe(pod, fmt.Sprintf("is under two disruption budgets, %s and %s, so Kubernetes will not evict it", covering[0].name, covering[1].name))
	case covering[0].allowed, covering[0].evictsUnfit && !ready(pod):
		return ""
	}
	return describe(pod, fmt.Sprintf("is under the disruption budget %s, which allows no disruption", covering[0].name))
}

func ready(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
