package drain

import (
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// topology checks the pod's required affinity, anti-affinity and spread. It counts pods when first asked.
func (r *room) topology(pod *corev1.Pod, selects func(*corev1.Node) bool) check {
	checks := sync.OnceValue(func() (checks []check) {
		if affinity := pod.Spec.Affinity; affinity != nil && affinity.PodAffinity != nil {
			for _, term := range affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
				counts := r.termCounts(pod, term)
				// The first of a group that keeps together may go anywhere.
				first := len(counts) == 0 && termSelects(term, pod, pod)
				checks = append(checks, func(node *corev1.Node) string {
					domain, labelled := node.Labels[term.TopologyKey]
					return unless(labelled && (first || counts[domain] > 0), "does not meet its pod affinity")
				})
			}
		}
		for _, term := range antiAffinity(pod) {
			counts := r.termCounts(pod, term)
			checks = append(checks, func(node *corev1.Node) string {
				domain, labelled := node.Labels[term.TopologyKey]
				return unless(!labelled || counts[domain] == 0, "does not meet its pod anti-affinity")
			})
		}
		for _, constraint := range pod.Spec.TopologySpreadConstraints {
			if constraint.WhenUnsatisfiable == corev1.DoNotSchedule {
				checks = append(checks, r.spread(pod, constraint, selects))
			}
		}
		return checks
	})
	return func(node *corev1.Node) string {
		for _, check := range checks() {
			if why := check(node); why != "" {
				return why
			}
		}
		return ""
	}
}

func antiAffinity(pod *corev1.Pod) []corev1.PodAffinityTerm {
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.PodAntiAffinity != nil {
		return affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return nil
}

// namespacesOf takes a namespace selector to match every namespace, since we may not read their labels.
func namespacesOf(term corev1.PodAffinityTerm, owner *corev1.Pod) []string {
	switch {
	case term.NamespaceSelector != nil:
		return []string{corev1.NamespaceAll}
	case len(term.Namespaces) > 0:
		return term.Namespaces
	}
	return []string{owner.Namespace}
}

func termSelects(term corev1.PodAffinityTerm, owner, pod *corev1.Pod) bool {
	inScope := term.NamespaceSelector != nil || slices.Contains(namespacesOf(term, owner), pod.Namespace)
	return inScope && selectorOf(term.LabelSelector).Matches(labels.Set(pod.Labels))
}

func (r *room) termCounts(pod *corev1.Pod, term corev1.PodAffinityTerm) map[string]int {
	var pods []*corev1.Pod
	for _, namespace := range namespacesOf(term, pod) {
		pods = append(pods, r.Pods(namespace, selectorOf(term.LabelSelector))...)
	}
	counts := r.domainCounts(pod, pods, term.TopologyKey, func(*corev1.Node) bool { return true })
	maps.DeleteFunc(counts, func(_ string, n int) bool { return n == 0 })
	return counts
}

// domainCounts counts the pods in each domain of the eligible nodes, as they will be when the one that moves is scheduled.
func (r *room) domainCounts(moving *corev1.Pod, pods []*corev1.Pod, key string, eligible func(*corev1.Node) bool) map[string]int {
	onNode, counts := map[string]int{}, map[string]int{}
	for _, pod := range pods {
		if successor := r.placed[pod.UID]; successor != nil {
			pod = successor
		}
		if live(pod) && pod.UID != moving.UID {
			onNode[pod.Spec.NodeName]++
		}
	}
	for node := range r.Nodes() {
		if domain, labelled := node.Labels[key]; labelled && eligible(node) {
			counts[domain] += onNode[node.Name]
		}
	}
	return counts
}

// spread goes by the scheduler's defaults, under which the domain of a cordoned node still counts.
func (r *room) spread(pod *corev1.Pod, constraint corev1.TopologySpreadConstraint, selects func(*corev1.Node) bool) check {
	selector := selectorOf(constraint.LabelSelector)
	for _, key := range constraint.MatchLabelKeys {
		if value, ok := pod.Labels[key]; ok {
			same, _ := labels.SelectorFromValidatedSet(labels.Set{key: value}).Requirements()
			selector = selector.Add(same...)
		}
	}
	const honor, ignore = corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore
	counts := r.domainCounts(pod, r.Pods(pod.Namespace, selector), constraint.TopologyKey, func(node *corev1.Node) bool {
		taints := node.Spec.Taints
		if node.Name == r.from {
			taints = slices.Concat(taints, ourMarks)
		}
		return (ptr.Deref(constraint.NodeAffinityPolicy, honor) == ignore || selects(node)) &&
			(ptr.Deref(constraint.NodeTaintsPolicy, ignore) == ignore || untolerated(pod, taints) == "")
	})
	most := int(constraint.MaxSkew)
	if len(counts) >= max(1, int(ptr.Deref(constraint.MinDomains, 1))) {
		most += slices.Min(slices.Collect(maps.Values(counts)))
	}
	if selector.Matches(labels.Set(pod.Labels)) {
		most-- // the successor itself
	}
	return func(node *corev1.Node) string {
		domain, labelled := node.Labels[constraint.TopologyKey]
		return unless(labelled && counts[domain] <= most, "would break its spread over "+constraint.TopologyKey)
	}
}
