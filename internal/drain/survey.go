package drain

import (
	"cmp"
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// Cluster is what the decisions read. Each answer may cost a request, so they ask only what they need.
type Cluster interface {
	Nodes() iter.Seq[*corev1.Node]
	PodsOn(node string) []*corev1.Pod
	Pods(namespace string, selector labels.Selector) []*corev1.Pod
	Members(record.Workload) []*corev1.Pod
	// Replicas is 0 for an owner that is gone, and not known for one that cannot be asked.
	Replicas(record.Workload) (replicas int, known bool)
	Budgets(namespace string) []*Budget
	// Volume is nil for a claim that is not bound.
	Volume(namespace, claim string) (volume *corev1.PersistentVolume, known bool)
}

// Drain is the drain of one node, whether or not it has begun.
type Drain struct {
	Node string
	// Self is the pod that this process runs in, if any.
	Self types.NamespacedName
	// Downtime and TightBudgets are set where the pool accepts those risks.
	Downtime, TightBudgets bool
	// BlockedBy is the workload that the node's last drain failed on.
	BlockedBy record.Workload
	// Progress is nil until the drain has stored any.
	Progress *record.DrainProgress
	// Others holds the restarts that are under way on other nodes.
	Others []record.Restart
	// Ready reports whether a node is Ready.
	Ready func(node string) bool
}

// up reports whether another node can be counted on for as long as this one is down.
func (d Drain) up(node string) bool {
	return node != d.Node && d.Ready(node) && !slices.ContainsFunc(d.Others, func(other record.Restart) bool { return other.Node == node })
}

// tenant is a pod that the drain has to deal with.
type tenant struct {
	*corev1.Pod
	workload record.Workload
	budget   *Budget
	// self is our own pod, and single the only replica that its owner wants.
	self, single bool
	// tolerates is set if our marks would not keep its successor off the node, and returned if they have not.
	tolerates, returned bool
	// placed is set once room has been found for its successor; noRoom says why none was.
	placed bool
	noRoom string
	// lastReady is set while its workload could have no ready replica without it.
	lastReady bool
	// paced is set if its budget covers more of the node's pods than it lets go at once.
	paced bool
}

// stays reports whether the pod goes through the stop.
func (t *tenant) stays() bool { return t.tolerates && !t.placed && !t.self }

// survey is one look at a node's pods, from which both a forecast and a pass are made.
type survey struct {
	Drain
	room
	tenants []*tenant
	// blocker names a pod that nothing we do would let go.
	blocker string
	// lacksRoom is the first pod that needs room and has none.
	lacksRoom *tenant
	// stranded is a last ready replica with no sibling here whose successor it could wait for.
	stranded *tenant
}

// begin lists the node's pods, and reads nothing else.
func (d Drain) begin(c Cluster) *survey {
	s := &survey{Drain: d, room: room{Cluster: c, from: d.Node, up: d.up, placed: map[types.UID]*corev1.Pod{}}}
	for _, pod := range c.PodsOn(d.Node) {
		if s.blocker = cmp.Or(s.blocker, blocker(pod)); !movable(pod) || !live(pod) {
			continue
		}
		t := &tenant{Pod: pod, workload: workloadOf(pod), tolerates: untolerated(pod, ourMarks) == ""}
		t.self = pod.Namespace == d.Self.Namespace && pod.Name == d.Self.Name
		t.returned = t.tolerates && d.Progress != nil && !slices.Contains(d.Progress.Tolerating, pod.UID)
		s.tenants = append(s.tenants, t)
	}
	// The largest pods get the first pick of the room, and a sibling of ours moves before us.
	slices.SortStableFunc(s.tenants, func(a, b *tenant) int {
		ofA, ofB := requests(a.Pod), requests(b.Pod)
		return cmp.Or(ofB.Memory().Cmp(*ofA.Memory()), ofB.Cpu().Cmp(*ofA.Cpu()))
	})
	s.tenants = slices.Concat(filter(s.tenants, func(t *tenant) bool { return !t.self }), filter(s.tenants, func(t *tenant) bool { return t.self }))
	return s
}

// assess finds out what each pod needs before it can go. Those that must have room take it first.
func (s *survey) assess() {
	for _, t := range s.tenants {
		var blocker string
		t.budget, blocker = covering(s.Cluster, t.Pod)
		s.blocker = cmp.Or(s.blocker, blocker)
		t.single = !several(s.Cluster, t.workload, s.readyBefore(t.workload)) && (t.self || wanted(s.Cluster, t.workload) > 0)
		if t.self && (t.single || t.tolerates) || t.single && !t.tolerates && !s.Downtime {
			s.needRoom(1, []*tenant{t})
		}
	}
	for _, t := range s.tenants {
		if t.tolerates {
			s.findRoom(t)
		}
	}
	for _, siblings := range groups(s.tenants, func(t *tenant) record.Workload { return t.workload }) {
		s.keepOneReady(siblings)
	}
	for _, covered := range groups(s.tenants, func(t *tenant) *Budget { return t.budget }) {
		s.pace(covered)
	}
}

func (s *survey) readyBefore(w record.Workload) int {
	if s.Progress == nil {
		return 0
	}
	return s.Progress.Workloads[w]
}

// awaitsSuccessor reports whether the workload has fewer ready replicas than before the drain.
func (s *survey) awaitsSuccessor(w record.Workload) bool {
	return count(s.Members(w), ready) < s.readyBefore(w)
}

func (s *survey) findRoom(t *tenant) bool {
	switch {
	case t.placed || t.noRoom != "":
	case t.returned:
		t.noRoom = "it tolerates the cordon, and has come back"
	default:
		t.noRoom = s.place(t.Pod)
		t.placed = t.noRoom == ""
	}
	return t.placed
}

// needRoom finds room for the successors of n of the pods, and returns those.
func (s *survey) needRoom(n int, among []*tenant) []*tenant {
	found := filter(among, func(t *tenant) bool { return t.placed })
	for _, t := range among {
		if len(found) < n && !t.placed && s.findRoom(t) {
			found = append(found, t)
		}
	}
	if len(found) < n {
		s.lacksRoom = cmp.Or(s.lacksRoom, among[slices.IndexFunc(among, func(t *tenant) bool { return !t.placed })])
	}
	return found
}

// keepOneReady holds a workload's ready pods back while it has none elsewhere, but for one whose successor has room.
func (s *survey) keepOneReady(siblings []*tenant) {
	w, here := siblings[0].workload, filter(siblings, func(t *tenant) bool { return ready(t.Pod) })
	if len(here) == 0 || siblings[0].single || s.Downtime && !siblings[len(siblings)-1].self ||
		slices.ContainsFunc(s.Members(w), func(pod *corev1.Pod) bool { return ready(pod) && s.Drain.up(pod.Spec.NodeName) }) ||
		!several(s.Cluster, w, s.readyBefore(w)) {
		return
	}
	for _, t := range here {
		t.lastReady = true
	}
	switch {
	case s.awaitsSuccessor(w):
	case len(here) == 1:
		s.stranded = cmp.Or(s.stranded, here[0])
	default:
		if first := s.needRoom(1, here); len(first) > 0 {
			first[0].lastReady = false
		}
	}
}

// pace finds room for the successors that a budget would make the drain wait for.
func (s *survey) pace(covered []*tenant) {
	budget, here := covered[0].budget, filter(covered, func(t *tenant) bool { return ready(t.Pod) })
	if budget == nil || len(here) <= budget.allowed {
		return
	}
	for _, t := range here {
		t.paced = true
	}
	// A budget that allows nothing now must come to allow one, or the drain fails whatever room there is.
	if !s.Downtime {
		s.needRoom(len(here)-max(budget.allowed, 1), here)
	}
}

// overBudget reports whether the pod's budget forbids what the drain would do to it now.
func (s *survey) overBudget(t *tenant) bool {
	if !t.stays() {
		return t.budget.refuses(t.Pod)
	}
	stayingToo := func(other *tenant) bool { return other.budget == t.budget && other.stays() && ready(other.Pod) }
	return t.paced && count(s.tenants, stayingToo) > t.budget.allowed
}

func (s *survey) noRoom() string {
	if s.lacksRoom == nil {
		return ""
	}
	return describe(s.lacksRoom.Pod, "has nowhere to go: "+s.lacksRoom.noRoom)
}

func (t *tenant) describeLastReady() string {
	return describe(t.Pod, "is the last ready replica of "+t.workload.String())
}

// groups returns the pods that have the same key, in the order of their first.
func groups[K comparable](tenants []*tenant, key func(*tenant) K) (all [][]*tenant) {
	for _, t := range tenants {
		if group := filter(tenants, func(other *tenant) bool { return key(other) == key(t) }); group[0] == t {
			all = append(all, group)
		}
	}
	return all
}
