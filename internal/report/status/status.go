// Package status shows how far a rollout is, from the Machines' records, the ledgers and the Leases. It calls no cloud.
package status

import (
	"cmp"
	"maps"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// Report is the status of one namespace or of all. Its JSON is documented.
type Report struct {
	Namespaces []Namespace `json:"namespaces"`
	// Errors say what could not be read.
	Errors []string `json:"errors,omitempty"`
}

// Progress is what a pool and a namespace have in common.
type Progress struct {
	Name     string `json:"name"`
	Machines int    `json:"machines"`
	Scrubbed int    `json:"scrubbed"`
	// SecondsLeft estimates how long the remaining restarts take, once nothing holds them back.
	SecondsLeft int `json:"secondsLeft,omitempty"`
}

// Namespace is one shoot.
type Namespace struct {
	Progress
	// Leader is empty while no controller holds the Lease.
	Leader string                      `json:"leader"`
	Pauses map[ledger.Holder]time.Time `json:"pauses,omitempty"`
	Pools  []*Pool                     `json:"pools"`
}

// Pool is the machines that halt together.
type Pool struct {
	Progress
	// Others counts the machines that are not scrubbed, by State/Reason.
	Others   map[string]int         `json:"others"`
	Restarts map[string]Restart     `json:"restarts,omitempty"`
	Halts    map[string]ledger.Halt `json:"halts,omitempty"`

	members []*view.Machine
}

// Restart is one under way.
type Restart struct {
	Step  record.Reason `json:"step"`
	Since time.Time     `json:"since"`
}

// summarize counts the machines of one namespace. limit is how many may restart at once.
func summarize(name string, machines []*view.Machine, l *ledger.Ledger, limit int) Namespace {
	pools, poolOf := map[string]*Pool{}, map[string]string{}
	pool := func(name string) *Pool {
		if pools[name] == nil {
			pools[name] = &Pool{Progress: Progress{Name: name}, Others: map[string]int{}, Restarts: map[string]Restart{}, Halts: map[string]ledger.Halt{}}
		}
		return pools[name]
	}
	for _, m := range machines {
		poolOf[m.Name] = m.Pool()
		pool(m.Pool()).add(m)
	}
	// The ledger is written before the record, and outlives the Machine.
	for machine, entry := range l.Restarts {
		if restarts := pool(cmp.Or(poolOf[machine], entry.Pool)).Restarts; restarts[machine].Step == "" {
			restarts[machine] = Restart{entry.Step, entry.BeganAt}
		}
	}
	for machine, halt := range l.Halts {
		pool(cmp.Or(poolOf[machine], halt.Pool)).Halts[machine] = halt
	}

	pace := paceOf(machines, limit)
	n := Namespace{Progress: Progress{Name: name, Machines: len(machines), SecondsLeft: pace.secondsFor(machines)}, Pauses: l.Pauses, Pools: []*Pool{}}
	for _, name := range slices.Sorted(maps.Keys(pools)) {
		p := pools[name]
		p.SecondsLeft = pace.secondsFor(p.members)
		n.Pools, n.Scrubbed = append(n.Pools, p), n.Scrubbed+p.Scrubbed
	}
	return n
}

func (p *Pool) add(m *view.Machine) {
	p.members, p.Machines = append(p.members, m), p.Machines+1
	stored := m.OwnRecord()
	switch {
	case m.RecordError != nil:
		p.Others["UnreadableRecord"]++
	case stored == nil:
		p.Others["NoRecord"]++
	case stored.State == record.Scrubbed:
		p.Scrubbed++
	default:
		p.Others[string(stored.State)+"/"+string(stored.Reason)]++
	}
	if stored.UnderWay() {
		p.Restarts[m.Name] = Restart{stored.Restart.Step, stored.Restart.BeganAt}
	}
}

// leader returns who holds a Lease, which may be nil.
func leader(lease *coordinationv1.LeaseSpec, now time.Time) string {
	if lease == nil || lease.RenewTime == nil || now.Sub(lease.RenewTime.Time).Seconds() > float64(ptr.Deref(lease.LeaseDurationSeconds, 0)) {
		return ""
	}
	return ptr.Deref(lease.HolderIdentity, "")
}
