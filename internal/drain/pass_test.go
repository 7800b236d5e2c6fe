package drain

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// run is a drain under way.
type run struct {
	*world
	t *testing.T
}

// admit begins the drain as the controller does.
func admit(t *testing.T, build func(*world)) run {
	t.Helper()
	w := newWorld()
	build(w)
	f := w.Forecast(w)
	if f.Blocker+f.NoRoom != "" {
		t.Fatalf("the drain would not begin: %+v", f)
	}
	w.Progress = f.Progress
	return run{w, t}
}

func (w *world) next() Pass {
	pass := w.Next(w, w.nodes[0], w.now)
	if pass.Progress != nil {
		w.Progress = pass.Progress
	}
	return pass
}

func (r run) evicts(names ...string) {
	r.t.Helper()
	pass := r.next()
	var got []string
	for _, pod := range pass.Evict {
		got = append(got, pod.Name)
	}
	if !slices.Equal(got, names) || pass.Left == "" || pass.NoRoom {
		r.t.Fatalf("evicted %v with %q left, want %v", got, pass.Left, names)
	}
}

// moves expects those evictions, and gives each pod a ready successor on node c.
func (r run) moves(names ...string) {
	r.t.Helper()
	r.evicts(names...)
	for _, name := range names {
		r.replace(name, "c")
	}
}

func (r run) waits(text string) {
	r.t.Helper()
	if pass := r.next(); len(pass.Evict) > 0 || pass.NoRoom || !strings.Contains(pass.Left, text) {
		r.t.Fatalf("got %+v, want a wait for %q", pass, text)
	}
}

// isUndone expects that the drain first gives the scheduler its time.
func (r run) isUndone(text string) {
	r.t.Helper()
	r.waits(text)
	r.now = r.now.Add(noRoomGrace)
	if pass := r.next(); len(pass.Evict) > 0 || !pass.NoRoom || !strings.Contains(pass.Left, text) {
		r.t.Fatalf("got %+v, want an undo for %q", pass, text)
	}
}

func (r run) isDrained() {
	r.t.Helper()
	if pass := r.next(); pass.Left != "" || len(pass.Evict) > 0 {
		r.t.Fatalf("got %+v, want a drained node", pass)
	}
}

func TestTheOrderOfEvictions(t *testing.T) {
	r := admit(t, func(w *world) {
		w.app("us", "a")
		w.app("dns", "ab", vital)
		w.app("vpn", "a", vital)
		w.app("proxy", "ab", vital, slow)
		w.app("web", "ab")
		w.app("db", "a")
		w.app("queue", "ab", slow)
		w.app("culprit", "ab")
		w.app("calico", "a", vital, tolerant)
		w.ours("us-0")
		w.BlockedBy = "ns/StatefulSet/culprit"
	})
	r.moves("calico-0")
	r.evicts("queue-0", "culprit-0")
	leaving(r.pod("queue-0"))
	r.replace("culprit-0", "c")
	if pass := r.next(); len(pass.Evict) > 0 || pass.Workload != "ns/StatefulSet/queue" {
		t.Fatalf("got %+v, want a wait for the slow pod", pass)
	}
	r.remove("queue-0")
	for _, name := range []string{"db-0", "web-0", "proxy-0", "vpn-0", "dns-0", "us-0"} {
		r.moves(name)
	}
	r.isDrained()
}

func TestTheLastReplicaWaitsForASiblingsSuccessor(t *testing.T) {
	for name, owner := range map[string]edit{"a StatefulSet": cpu(0), "an operator": operated} {
		t.Run(name, func(t *testing.T) {
			r := admit(t, func(w *world) { w.app("web", "aa", owner); pinned(w.pod("web-0")); w.app("other", "ab") })
			r.evicts("web-1")
			r.remove("web-1")
			r.waits("pod ns/web-0 is the last ready replica")
			successor := r.add("web", 1, "b", owner, unready)
			r.waits("pod ns/web-0 is the last ready replica")
			becomesReady(successor)
			r.moves("web-0", "other-0")
			r.isDrained()
		})
	}
}

func TestATightBudgetGoesFirstAtItsOwnPace(t *testing.T) {
	var budget *Budget
	r := admit(t, func(w *world) {
		w.app("other", "ab")
		w.app("web", "aab")
		pinned(w.pod("web-0"))
		budget = w.budget("web", 1)
	})
	r.evicts("web-1")
	r.replace("web-1", "c", unready)
	budget.allowed = 0
	r.waits("web-0 cannot be evicted without breaking its disruption budget")
	becomesReady(r.pod("web-1"))
	budget.allowed = 1
	r.moves("other-0", "web-0")
}

func TestAnOperatorsBudgetMayWaitForTheOtherPods(t *testing.T) {
	var budget *Budget
	r := admit(t, func(w *world) {
		w.app("storage", "ab", slow)
		w.app("dns", "ab", vital)
		budget, w.TightBudgets = w.budget("storage", 0), true
	})
	r.moves("dns-0")
	r.waits("storage-0 cannot be evicted")
	budget.allowed = 1
	r.moves("storage-0")
	r.isDrained()
}

func TestAWrongForecastUndoesTheDrain(t *testing.T) {
	const text = "pod ns/db-0 is Unschedulable"
	for name, build := range map[string]func(*world){
		"a single replica":           func(w *world) { w.app("db", "a") },
		"an operator's":              func(w *world) { w.app("db", "a", operated) },
		"the last replica's sibling": func(w *world) { w.app("db", "aa") },
		"one that a budget needs":    func(w *world) { w.app("db", "aab"); w.budget("db", 1) },
	} {
		t.Run(name, func(t *testing.T) {
			r := admit(t, func(w *world) { build(w); w.app("us", "a"); w.ours("us-0") })
			r.evicts("db-0")
			r.replace("db-0", "", rejected)
			for _, budget := range r.budgets {
				budget.allowed = 0
			}
			r.isUndone(text)
		})
	}
	t.Run("not if the scheduler finds room in time", func(t *testing.T) {
		r := admit(t, func(w *world) { w.app("db", "a") })
		r.evicts("db-0")
		r.remove("db-0")
		r.waits("StatefulSet ns/db has no pod on another node yet")
		r.add("db", 0, "", rejected)
		r.waits(text)
		r.now = r.now.Add(noRoomGrace)
		r.pod("db-0").Status.NominatedNodeName = "b"
		r.waits("no pod on another node yet")
		r.replace("db-0", "b", unready)
		r.isDrained()
	})
	t.Run("nor for a pod that needs no room", func(t *testing.T) {
		r := admit(t, func(w *world) { w.app("dns", "ab"); w.budget("dns", 1) })
		r.evicts("dns-0")
		r.replace("dns-0", "", rejected)
		r.isDrained()
	})
	t.Run("nor where downtime is accepted", func(t *testing.T) {
		r := admit(t, func(w *world) { w.app("db", "a"); w.Downtime = true })
		r.evicts("db-0")
		r.replace("db-0", "", rejected)
		r.isDrained()
	})
	t.Run("our own pod's room is taken meanwhile", func(t *testing.T) {
		r := admit(t, func(w *world) { w.app("us", "a", cpu(1)); w.ours("us-0"); w.Downtime = true })
		r.fill(0, 0)
		r.isUndone("pod ns/us-0 has nowhere to go")
	})
}

func TestAPodThatComesBackIsNotEvictedAgain(t *testing.T) {
	comeBack := func(t *testing.T, build func(*world)) run {
		r := admit(t, build)
		r.evicts("calico-0")
		r.replace("calico-0", "a")
		return r
	}
	t.Run("it stays", func(t *testing.T) {
		comeBack(t, func(w *world) { w.app("calico", "a", tolerant) }).isDrained()
	})
	t.Run("not as the last ready", func(t *testing.T) {
		r := comeBack(t, func(w *world) { w.app("calico", "ab", tolerant); w.app("other", "ab") })
		unready(r.pod("calico-1"))
		r.waits("calico-0 is the last ready replica")
	})
	t.Run("nor against its budget", func(t *testing.T) {
		r := comeBack(t, func(w *world) { w.app("calico", "ab", tolerant); w.budget("calico", 1) })
		r.budgets[0].allowed = 0
		r.waits("calico-0 cannot stay through the stop")
		r.budgets[0].allowed = 1
		r.isDrained()
	})
	t.Run("nor if it is ours", func(t *testing.T) {
		comeBack(t, func(w *world) { w.app("calico", "a", tolerant); w.ours("calico-0") }).isUndone("has come back")
	})
}

func TestAWorkloadIsStoredBeforeItsPodIsEvicted(t *testing.T) {
	r := admit(t, func(*world) {})
	r.app("late", "a")
	r.evicts()
	if got := r.Progress.Workloads["ns/StatefulSet/late"]; got != 1 {
		t.Fatalf("the progress is %+v", r.Progress)
	}
	r.evicts("late-0")
}

// TestRandomDrainsKeepThePromise lets each drain that its forecast allows run to its end, while successors come at random times.
func TestRandomDrainsKeepThePromise(t *testing.T) {
	var begun int
	for seed := range uint64(1000) {
		random := rand.New(rand.NewPCG(seed, 0))
		w, limits := newWorld(), map[string]int{}
		for i := range 1 + random.IntN(5) {
			app, nodes := fmt.Sprint("app", i), []string{"a", "aa", "ab", "aab", "aaa", "abc"}[random.IntN(6)]
			w.app(app, nodes, filter([]edit{tolerant, slow, vital, operated, pinned}, func(edit) bool { return random.IntN(6) == 0 })...)
			if len(nodes) > 1 && random.IntN(2) == 0 {
				limits[w.budget(app, 0).name] = 1 + random.IntN(2)
			}
		}
		f := w.recount(limits).Forecast(w)
		if f.Blocker+f.NoRoom != "" {
			continue
		}
		begun++
		w.Progress = f.Progress
		if err := w.drainAtRandom(random, limits); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
	if begun < 500 {
		t.Errorf("only %d drains began", begun)
	}
}

// recount does the work of the disruption controller.
func (w *world) recount(limits map[string]int) *world {
	for _, b := range w.budgets {
		b.allowed = max(0, limits[b.name]-count(w.Pods("ns", b.selector), func(pod *corev1.Pod) bool { return !ready(pod) }))
	}
	return w
}

func (w *world) drainAtRandom(random *rand.Rand, limits map[string]int) error {
	evicted := map[string]bool{}
	for range 200 {
		pass := w.recount(limits).next()
		disrupted := pass.Evict
		if pass.Left == "" {
			disrupted = w.PodsOn("a")
		}
		for _, pod := range disrupted {
			members, stays := w.Members(workloadOf(pod)), pass.Left == ""
			budget, _ := covering(w.recount(limits), pod)
			switch {
			case budget.refuses(pod):
				return fmt.Errorf("%s is disrupted against its budget", pod.Name)
			case len(members) > 1 && ready(pod) && count(members, ready) == 1:
				return fmt.Errorf("%s is disrupted as the last ready replica", pod.Name)
			case len(members) == 1 && pod.Spec.NodeSelector != nil && !stays:
				return fmt.Errorf("%s is evicted with nowhere to go", pod.Name)
			case evicted[pod.Name], stays && pod.Spec.Tolerations == nil:
				return fmt.Errorf("%s is evicted twice, or not at all", pod.Name)
			}
			evicted[pod.Name] = true
			leaving(pod)
		}
		if pass.Left == "" {
			return nil
		}
		for _, pod := range w.pods {
			switch {
			case random.IntN(3) > 0:
			case pod.DeletionTimestamp != nil && pod.Spec.NodeSelector != nil:
				pod.DeletionTimestamp = nil
				w.replace(pod.Name, "", rejected)
			case pod.DeletionTimestamp != nil:
				pod.DeletionTimestamp = nil
				w.replace(pod.Name, "c", unready)
			case pod.Spec.NodeName != "":
				becomesReady(pod)
			}
		}
	}
	return fmt.Errorf("the drain does not end: %s", w.next().Left)
}
