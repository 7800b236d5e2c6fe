package drain

import "testing"

func TestAPodGoesBeforeThoseThatCouldTakeItsRoom(t *testing.T) {
	for _, tc := range []struct {
		name string
		// pod adds app-0 to node a, and free is how many CPUs each of the other two nodes has left.
		pod   func(*world)
		free  int
		first []string
	}{
		{"a critical single replica", func(w *world) { w.app("app", "a", vital, cpu(1)) }, 1, []string{"app-0"}},
		{"a critical replica, which would preempt", func(w *world) { w.app("app", "a", vital, cpu(1)); w.replicas[workloadOf(w.add("app", 1, "b"))]++ }, 1, []string{"app-0"}},
		{"our own pod", func(w *world) { w.app("app", "a", cpu(1)); w.ours("app-0") }, 1, []string{"app-0"}},
		{"not where the nodes together have room for all", func(w *world) { w.app("app", "a", vital, cpu(1)) }, 2, []string{"web-0", "web-1"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			admit(t, func(w *world) {
				w.app("web", "aa", cpu(1))
				w.replicas[workloadOf(w.add("web", 2, "b"))]++
				w.fill(tc.free, tc.free)
				tc.pod(w)
			}).evicts(tc.first...)
		})
	}
}
