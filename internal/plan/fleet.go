package plan

import (
	"slices"
	"sync"

	mcm "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
)

// Fleet is what a restart needs to know of the other machines and nodes. It is updated
// one object at a time, so that a restart costs no more in a large cluster than in a small one.
type Fleet struct {
	mu    sync.RWMutex
	nodes map[string]*view.Node
	// down names the nodes that are not Ready, and restarting the machines whose records show a restart under way.
	down, restarting map[string]bool
	// sick holds the pools of the machines that are not Running and Ready, by machine.
	sick map[string]string
}

// NewFleet summarises the machines of one namespace and the nodes of their cluster.
func NewFleet(machines []*view.Machine, nodes []*view.Node) *Fleet {
	f := &Fleet{nodes: map[string]*view.Node{}, down: map[string]bool{}, restarting: map[string]bool{}, sick: map[string]string{}}
	for _, node := range nodes {
		f.SetNode(node.Name, node)
	}
	for _, m := range machines {
		f.SetMachine(m.Name, m)
	}
	return f
}

// SetNode takes a Node's new view, which is nil if it is gone. SetMachine must follow for its Machine.
func (f *Fleet) SetNode(name string, node *view.Node) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.down, name)
	if f.nodes[name] = node; node == nil {
		delete(f.nodes, name)
	} else if !node.Ready {
		f.down[name] = true
	}
}

// SetMachine takes a Machine's new view, which is nil if it is gone.
func (f *Fleet) SetMachine(name string, m *view.Machine) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.restarting, name)
	delete(f.sick, name)
	if m != nil && m.OwnRecord().UnderWay() {
		f.restarting[name] = true
	}
	if m != nil && (m.Deleting || m.Phase != mcm.MachineRunning || f.nodes[m.Node] == nil || f.down[m.Node]) {
		f.sick[name] = m.Pool()
	}
}

// SlotsTaken returns how many machines count against the limit on concurrent restarts.
// The records count too, so that the limit holds when someone deletes the ledger. f may be nil.
func (f *Fleet) SlotsTaken(l *ledger.Ledger) int {
	taken := l.SlotsTaken()
	if f == nil {
		return taken
	}
	f.mu.RLock()
	defer f.mu.RUnlock()
	for name := range f.restarting {
		if _, listed := l.Restarts[name]; !listed {
			taken++
		}
	}
	return taken
}

func (f *Fleet) ready(node string) bool {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.nodes[node] != nil && !f.down[node]
}

// downWith counts the nodes that would be down if that one and those of all restarts under way were.
func (f *Fleet) downWith(node string, l *ledger.Ledger) (down, all int) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	going := map[string]bool{node: true}
	if l != nil {
		for _, entry := range l.Restarts {
			going[entry.Node] = true
		}
	}
	for name := range going {
		if f.nodes[name] != nil && !f.down[name] {
			down++
		}
	}
	return down + len(f.down), len(f.nodes)
}

// unhealthy names the first sick machine of the same pool. Those that we are restarting count against the limit instead.
func (f *Fleet) unhealthy(self *view.Machine, l *ledger.Ledger) (first string) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	for name, pool := range f.sick {
		if pool == self.Pool() && name != self.Name && (first == "" || name < first) && (l == nil || l.Restarts[name].Step == "") {
			first = name
		}
	}
	return first
}

// anyOpen reports whether some Ready, uncordoned node matches.
func (f *Fleet) anyOpen(matches func(*view.Node) bool) bool {
	f.mu.RLock()
	defer f.mu.RUnlock()
	for _, node := range f.nodes {
		if node.Ready && !node.Cordoned && !node.Marked && matches(node) {
			return true
		}
	}
	return false
}

// hasRoomBeside reports whether some other node would admit the pods of this one, as far as taints tell.
func (f *Fleet) hasRoomBeside(self *view.Node, l *ledger.Ledger) bool {
	repels := func(taint view.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !slices.Contains(self.Taints, taint)
	}
	return f.anyOpen(func(other *view.Node) bool {
		// The ledger knows of a restart before the Node shows its marks.
		return other.Name != self.Name && !slices.ContainsFunc(other.Taints, repels) && (l == nil || !l.Restarting(other.Name))
	})
}
