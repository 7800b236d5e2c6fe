package drain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/utils/ptr"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

const (
	// criticalPriority is that of system-cluster-critical.
	criticalPriority = 2_000_000_000
	// noRoomGrace outlasts the scheduler's longest backoff, 10 s, after which it tries a pod again.
	noRoomGrace = 15 * time.Second
)

// Pass is the next step of a drain. The zero Pass means that the node is drained.
type Pass struct {
	// Left names something that stands between the node and its stop, and Workload is the one that it is about, if any.
	Left     string
	Workload record.Workload
	// NoRoom is set if the drain must be undone for that.
	NoRoom bool
	// Progress, if set, must be stored before the next pass.
	Progress *record.DrainProgress
	// Evict holds the pods that may go now.
	Evict []*corev1.Pod
}

// Next returns the next step of the drain.
func (d Drain) Next(c Cluster, node *corev1.Node, now time.Time) Pass {
	s := d.begin(c)
	// No pod is disturbed for a drain that cannot finish, or while one that may never leave is still there.
	if s.blocker != "" {
		return Pass{Left: s.blocker}
	}
	for _, pod := range c.PodsOn(d.Node) {
		if movable(pod) && !live(pod) {
			return waitFor(pod, "has not left the node")
		}
	}
	if s.assess(); s.blocker != "" {
		return Pass{Left: s.blocker}
	}
	stored, progress := ptr.Deref(d.Progress, record.DrainProgress{}), s.progress()
	if len(progress.Workloads) > len(stored.Workloads) || len(progress.Tolerating) > len(stored.Tolerating) {
		return Pass{Left: "the node's workloads are being noted", Progress: &progress}
	}

	awaited, noRoom := s.successors(stored.Workloads)
	var pass Pass
	progress.NoRoomSince = time.Time{}
	switch noRoom = cmp.Or(noRoom, s.noRoom()); {
	case noRoom != "":
		progress.NoRoomSince = cmp.Or(stored.NoRoomSince, record.Stamp(now))
		pass = Pass{Left: noRoom, NoRoom: now.Sub(progress.NoRoomSince) >= noRoomGrace}
	case awaited != "":
		pass = Pass{Left: awaited.String() + " has no pod on another node yet", Workload: awaited}
	default:
		pass = s.evictions()
		pass.Left = cmp.Or(pass.Left, s.attachedVolume(node))
	}
	if !progress.NoRoomSince.Equal(stored.NoRoomSince) {
		pass.Progress = &progress
	}
	return pass
}

func waitFor(pod *corev1.Pod, why string) Pass {
	return Pass{Left: describe(pod, why), Workload: workloadOf(pod)}
}

// successors checks the forecast against what the scheduler has done. It returns a workload
// whose only pod is not scheduled yet, and describes a successor that is needed and cannot be.
func (s *survey) successors(workloads map[record.Workload]int) (awaited record.Workload, noRoom string) {
	if s.Downtime {
		return "", ""
	}
	for _, w := range slices.Sorted(maps.Keys(workloads)) {
		members := s.Members(w)
		if !slices.ContainsFunc(members, scheduled) && wanted(s.Cluster, w) > 0 {
			awaited, noRoom = w, cmp.Or(noRoom, homeless(members))
		}
	}
	for _, t := range s.tenants {
		starting := func(pod *corev1.Pod) bool { return scheduled(pod) && !ready(pod) && pod.Spec.NodeName != s.Node }
		if (t.lastReady || s.overBudget(t)) && s.awaitsSuccessor(t.workload) && !slices.ContainsFunc(s.Members(t.workload), starting) {
			noRoom = cmp.Or(noRoom, homeless(s.Members(t.workload)))
		}
	}
	return awaited, noRoom
}

// The stages of a drain, each of which begins when the pods of the last have left.
// The three in the middle come twice, since others may need critical pods while they shut down.
const (
	// tolerating pods go while the node is still full, which makes it less likely that they come back.
	tolerating = iota
	// doubtful pods may keep the drain from finishing, so no other is evicted for nothing.
	doubtful
	// needy pods get the room that was found for them before other successors take it.
	needy
	ordinary
	critical = ordinary
	// withheld pods have an operator that may be waiting for the others to leave.
	withheld = ordinary + critical + 1
	last     = withheld + 1
)

func (s *survey) stage(t *tenant) int {
	stage := ordinary
	switch {
	case t.self:
		return last
	case s.TightBudgets && s.overBudget(t):
		return withheld
	case t.tolerates:
		return tolerating
	case t.paced, t.workload == s.BlockedBy, ptr.Deref(t.Spec.TerminationGracePeriodSeconds, 0) > corev1.DefaultTerminationGracePeriodSeconds:
		stage = doubtful
	case t.placed, t.lastReady:
		stage = needy
	}
	if t.critical() {
		stage += critical
	}
	return stage
}

func (t *tenant) critical() bool { return schedulinghelper.PodPriority(t.Pod) >= criticalPriority }

// evictions returns the pods of the earliest stage that may go, and what the others of it wait for.
func (s *survey) evictions() Pass {
	pending := filter(s.tenants, func(t *tenant) bool { return !t.stays() || t.lastReady || s.overBudget(t) })
	if len(pending) == 0 {
		return Pass{}
	}
	first := s.stage(slices.MinFunc(pending, func(a, b *tenant) int { return s.stage(a) - s.stage(b) }))
	pass := s.evict(filter(pending, func(t *tenant) bool { return s.stage(t) == first }))
	// On nearly full nodes, successors that need no room would take what a later pod must have, at every try.
	// A critical pod that finds none would preempt, and its victim may be a last ready replica.
	rivals := filter(pass.Evict, func(pod *corev1.Pod) bool { return s.placed[pod.UID] == nil })
	urgent := filter(pending, func(t *tenant) bool {
		stage := s.stage(t)
		return len(rivals) > 0 && stage != withheld && (t.placed || stage > first && t.critical() && s.findRoom(t)) && s.contested(t.Pod, rivals)
	})
	if len(urgent) > 0 {
		return s.evict(urgent)
	}
	return pass
}

// evict returns those of the pods that may go, and what the others wait for.
func (s *survey) evict(pending []*tenant) (pass Pass) {
	// A budget is spent on the pods whose successors have room, or it would never allow the rest.
	pending = slices.Concat(filter(pending, func(t *tenant) bool { return t.placed }), filter(pending, func(t *tenant) bool { return !t.placed }))
	var evict []*corev1.Pod
	spent := map[*Budget]int{}
	for _, t := range pending {
		switch {
		case t.stays() && !t.lastReady:
			pass = waitFor(t.Pod, "cannot stay through the stop without breaking its disruption budget")
		case !t.stays() && (s.overBudget(t) || t.paced && spent[t.budget] >= t.budget.allowed):
			pass = waitFor(t.Pod, overBudget)
		case t.lastReady:
			pass = Pass{Left: t.describeLastReady(), Workload: t.workload}
		case t.paced:
			spent[t.budget]++
			fallthrough
		default:
			evict = append(evict, t.Pod)
		}
	}
	if pass.Left == "" {
		pass = waitFor(evict[0], "has not left the node")
	}
	pass.Evict = evict
	return pass
}

const overBudget = "cannot be evicted without breaking its disruption budget"

// attachedVolume names a volume that has yet to detach. Those of pods that stay never
// do: they stay mounted, and there are no more of them than those pods have claims.
func (s *survey) attachedVolume(node *corev1.Node) string {
	var claims int
	for _, pod := range filter(s.PodsOn(s.Node), func(pod *corev1.Pod) bool { return !finished(pod) }) {
		claims += count(pod.Spec.Volumes, func(v corev1.Volume) bool {
			return v.PersistentVolumeClaim != nil || v.Ephemeral != nil || v.AWSElasticBlockStore != nil
		})
	}
	for _, volume := range slices.Backward(node.Status.VolumesAttached) {
		if len(node.Status.VolumesAttached) > claims || !slices.Contains(node.Status.VolumesInUse, volume.Name) {
			return fmt.Sprintf("volume %s is still attached", volume.Name)
		}
	}
	return ""
}
