package plan

import (
	"slices"

	mcm "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
)

// Fleet is what a restart needs to know of the other machines and nodes.
type Fleet struct {
	// sick holds the sorted names of each pool's machines that are not Running and Ready.
	sick map[string][]string
	// open holds the Ready, uncordoned nodes.
	open []*view.Node
	// restarting names the machines whose records show a restart under way.
	restarting []string
}

// NewFleet summarises the machines of one namespace and the nodes of their cluster.
func NewFleet(machines []*view.Machine, nodes []*view.Node) *Fleet {
	f := &Fleet{sick: map[string][]string{}}
	ready := make(map[string]bool, len(nodes))
	for _, node := range nodes {
		ready[node.Name] = node.Ready
		if node.Ready && !node.Cordoned && !node.Marked {
			f.open = append(f.open, node)
		}
	}
	for _, m := range machines {
		if m.OwnRecord().UnderWay() {
			f.restarting = append(f.restarting, m.Name)
		}
		if m.Deleting || m.Phase != mcm.MachineRunning || !ready[m.Node] {
			f.sick[m.Pool()] = append(f.sick[m.Pool()], m.Name)
		}
	}
	for _, names := range f.sick {
		slices.Sort(names)
	}
	return f
}

// SlotsTaken returns how many machines count against the limit on concurrent restarts.
// The records count too, so that the limit holds when someone deletes the ledger. f may be nil.
func (f *Fleet) SlotsTaken(l *ledger.Ledger) int {
	taken := l.SlotsTaken()
	if f != nil {
		for _, name := range f.restarting {
			if _, listed := l.Restarts[name]; !listed {
				taken++
			}
		}
	}
	return taken
}

// unhealthy names a sick machine of the same pool. Those that we are restarting count against the limit instead.
func (f *Fleet) unhealthy(self *view.Machine, l *ledger.Ledger) string {
	for _, name := range f.sick[self.Pool()] {
		if name != self.Name && (l == nil || l.Restarts[name].Step == "") {
			return name
		}
	}
	return ""
}

// hasRoomBeside reports whether some other node would admit the pods of this one, as far as taints tell.
func (f *Fleet) hasRoomBeside(self *view.Node, l *ledger.Ledger) bool {
	repels := func(taint view.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !slices.Contains(self.Taints, taint)
	}
	return slices.ContainsFunc(f.open, func(other *view.Node) bool {
		// The ledger knows of a restart before the Node shows its marks.
		return other.Name != self.Name && !slices.ContainsFunc(other.Taints, repels) && (l == nil || !l.Restarting(other.Name))
	})
}
