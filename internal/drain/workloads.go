package drain

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// wanted returns how many pods the owner wants. If it cannot be asked, those that it has count.
func wanted(c Cluster, w record.Workload) int {
	if replicas, known := c.Replicas(w); known {
		return replicas
	}
	return count(c.Members(w), live)
}

// several reports whether the owner wants more than one pod. readyBefore is how many were ready before the drain.
func several(c Cluster, w record.Workload, readyBefore int) bool {
	// Two pods of one controller show it without a request. A rollout's two of a single replica have a ReplicaSet each.
	seen := map[types.UID]bool{}
	for _, pod := range filter(c.Members(w), live) {
		owner := metav1.GetControllerOfNoCopy(pod).UID
		if seen[owner] {
			return true
		}
		seen[owner] = true
	}
	if replicas, known := c.Replicas(w); known {
		return replicas > 1
	}
	// An operator may be slow to replace a pod that we evicted.
	return max(readyBefore, len(seen)) > 1
}

// Recovering returns the workloads that have fewer ready replicas than before a drain, and want them.
func Recovering(c Cluster, before map[record.Workload]int) map[record.Workload]int {
	left := maps.Clone(before)
	maps.DeleteFunc(left, func(w record.Workload, had int) bool {
		has := count(c.Members(w), ready)
		return has >= had || has >= wanted(c, w)
	})
	return left
}

// homeless describes a pod of the workload that the scheduler has found no node for, or returns "".
func homeless(members []*corev1.Pod) string {
	if at := slices.IndexFunc(members, unschedulable); at >= 0 {
		return describe(members[at], "is Unschedulable, and succeeds one that was evicted")
	}
	return ""
}
