package drain

import (
	"maps"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// Forecast is what a drain of one node would meet.
type Forecast struct {
	// Pods is how many would be evicted.
	Pods int
	// Staying names the pods that would stay through the stop, since they tolerate our marks and fit nowhere else.
	Staying []string
	// Blocker names a pod that would keep the drain from finishing, and says why.
	Blocker string
	// Unready is the workload that the blocker is about, if more ready replicas would lift it.
	Unready record.Workload
	// NoRoom names a pod whose successor must have room and would not, and says why.
	NoRoom string
	// Rival is the node of a restart under way that would compete with this one, and Rivalry says for what.
	Rival, Rivalry string
	// Progress is what to store with the restart. It is nil if there is nothing.
	Progress *record.DrainProgress
	// Partial is set if only the node's own pods were read.
	Partial bool
	// Missing lists the rights that it would have taken to be sure.
	Missing []string
}

// Glance returns the part of a forecast that takes one request: a blocker, and the pods that are sure to be evicted.
func (d Drain) Glance(c Cluster) *Forecast {
	s := d.begin(c)
	return &Forecast{Pods: count(s.tenants, func(t *tenant) bool { return !t.tolerates }), Blocker: s.blocker, Partial: true}
}

// Forecast says what the drain would meet if it began now.
func (d Drain) Forecast(c Cluster) Forecast {
	s := d.begin(c)
	if s.blocker != "" {
		return *d.Glance(c)
	}
	s.assess()
	f := Forecast{Blocker: s.blocker, NoRoom: s.noRoom()}
	if progress := s.progress(); len(s.tenants) > 0 {
		f.Progress = &progress
	}
	f.Rival, f.Rivalry = s.rival()
	for _, t := range s.tenants {
		switch {
		case !t.stays():
			f.Pods++
		case t.single:
			f.Staying = append(f.Staying, t.Namespace+"/"+t.Name+" (a single replica)")
		default:
			f.Staying = append(f.Staying, t.Namespace+"/"+t.Name)
		}
		switch {
		case f.Blocker != "" || !s.overBudget(t):
		case t.budget.allowed > 0:
			f.Blocker = describe(t.Pod, "would stay through the stop with others, which the disruption budget "+t.budget.name+" forbids")
		case !d.TightBudgets:
			f.Blocker, f.Unready = describe(t.Pod, "is under the disruption budget "+t.budget.name+", which allows no disruption"), t.workload
		}
	}
	if s.stranded != nil && f.Blocker == "" {
		f.Blocker, f.Unready = s.stranded.describeLastReady(), s.stranded.workload
	}
	return f
}

func (s *survey) rival() (node, rivalry string) {
	for _, other := range s.Others {
		if other.Drain == nil {
			continue
		}
		if slices.Contains(other.Drain.Room, s.Node) && other.StopAt.IsZero() {
			return other.Node, "the room on this node"
		}
		for _, t := range s.tenants {
			if _, shared := other.Drain.Workloads[t.workload]; shared && t.lastReady {
				return other.Node, "the last ready replicas of " + t.workload.String()
			}
			if t.budget != nil && other.Drain.Budgets[t.budget.key()] > 0 && s.demand(t.budget) > t.budget.allowed {
				return other.Node, "the disruption budget " + t.budget.key()
			}
		}
	}
	return "", ""
}

// demand is how many disruptions this drain and those under way may want of a budget at once.
func (s *survey) demand(budget *Budget) int {
	demand := count(s.tenants, func(t *tenant) bool { return t.budget == budget && ready(t.Pod) })
	for _, other := range s.Others {
		if other.Drain != nil {
			demand += other.Drain.Budgets[budget.key()]
		}
	}
	return demand
}

// progress returns what is stored of the drain, with the workloads that it does not know of yet.
func (s *survey) progress() (p record.DrainProgress) {
	for _, t := range s.tenants {
		if t.tolerates {
			p.Tolerating = append(p.Tolerating, t.UID)
		}
		if t.budget != nil && ready(t.Pod) {
			p.Budgets = with(p.Budgets, t.budget.key(), p.Budgets[t.budget.key()]+1)
		}
		if t.placed && !slices.Contains(p.Room, s.placed[t.UID].Spec.NodeName) {
			p.Room = append(p.Room, s.placed[t.UID].Spec.NodeName)
		}
	}
	p = ptr.Deref(s.Progress, p)
	for _, t := range s.tenants {
		if _, known := p.Workloads[t.workload]; !known && (t.single || several(s.Cluster, t.workload, 0)) {
			p.Workloads = with(p.Workloads, t.workload, count(s.Members(t.workload), ready))
		}
	}
	return p
}

// with returns a copy of the map, which may be nil, with that entry.
func with[K comparable](m map[K]int, key K, value int) map[K]int {
	result := map[K]int{}
	maps.Copy(result, m)
	result[key] = value
	return result
}
