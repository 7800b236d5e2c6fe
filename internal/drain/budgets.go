package drain

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Budget is what the eviction API goes by of a PodDisruptionBudget.
type Budget struct {
	namespace, name string
	selector        labels.Selector
	allowed         int
	evictsUnready   bool
}

func budgetOf(pdb *policyv1.PodDisruptionBudget) *Budget {
	status, unhealthy := pdb.Status, pdb.Spec.UnhealthyPodEvictionPolicy
	b := &Budget{namespace: pdb.Namespace, name: pdb.Name, selector: selectorOf(pdb.Spec.Selector)}
	if status.ObservedGeneration >= pdb.Generation {
		b.allowed = int(status.DisruptionsAllowed)
	}
	b.evictsUnready = unhealthy != nil && *unhealthy == policyv1.AlwaysAllow || status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy
	return b
}

// selectorOf lets an invalid selector match nothing, as the API server does.
func selectorOf(from *metav1.LabelSelector) labels.Selector {
	selector, err := metav1.LabelSelectorAsSelector(from)
	if err != nil {
		return labels.Nothing()
	}
	return selector
}

func (b *Budget) key() string { return b.namespace + "/" + b.name }

// refuses foresees the answer of the eviction API. The budget may be nil.
func (b *Budget) refuses(pod *corev1.Pod) bool {
	return b != nil && b.allowed <= 0 && (ready(pod) || !b.evictsUnready)
}

// covering returns the budget that an eviction of the pod is checked against, if any, or why none can succeed.
func covering(c Cluster, pod *corev1.Pod) (budget *Budget, blocker string) {
	if pod.Status.Phase == corev1.PodPending {
		return nil, ""
	}
	budgets := filter(c.Budgets(pod.Namespace), func(b *Budget) bool { return b.selector.Matches(labels.Set(pod.Labels)) })
	switch len(budgets) {
	case 0:
		return nil, ""
	case 1:
		return budgets[0], ""
	}
	return nil, describe(pod, fmt.Sprintf("is under two disruption budgets, %s and %s, so Kubernetes will not evict it", budgets[0].name, budgets[1].name))
}
