package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
)

// Pool sums up the machines of one pool. Each counts in just one of RerunsAtBoot, Exposed, Unknown and Clear.
type Pool struct {
	Namespace    string `json:"namespace"`
	Name         string `json:"pool"`
	Machines     int    `json:"machines"`
	RerunsAtBoot int    `json:"rerunsAtBoot"`
	// OutdatedReruns is the part of RerunsAtBoot whose script is not the class's current one.
	OutdatedReruns int `json:"outdatedReruns"`
	Exposed        int `json:"exposed"`
	Unknown        int `json:"unknown"`
	Clear          int `json:"clear"`
	Live           int `json:"live"`
	Restarts       int `json:"restarts"`
	// Evictions is nil if the pods of any of the restarts cannot be seen.
	Evictions *int `json:"evictions"`
}

func (p *Pool) count(exposure Exposure) *int {
	return [exposures]*int{Reruns: &p.RerunsAtBoot, Exposed: &p.Exposed, Uncertain: &p.Unknown, Clear: &p.Clear}[exposure]
}

func (p *Pool) add(m *Machine) {
	p.Machines++
	*p.count(m.Exposure())++
	if m.rerunsOutdated() {
		p.OutdatedReruns++
	}
	if m.Enforce.Action == Live {
		p.Live++
	}
	if m.Enforce.Action != Restart {
		return
	}
	p.Restarts++
	if m.Enforce.Evictions == nil {
		p.Evictions = nil
	} else if p.Evictions != nil {
		*p.Evictions += *m.Enforce.Evictions
	}
}

func poolsOf(machines []Machine) []Pool {
	pools, index := []Pool{}, map[[2]string]int{}
	for i := range machines {
		m := &machines[i]
		key := [2]string{m.Namespace, m.Pool}
		if _, seen := index[key]; !seen {
			index[key] = len(pools)
			pools = append(pools, Pool{Namespace: m.Namespace, Name: m.Pool, Evictions: new(0)})
		}
		pools[index[key]].add(m)
	}
	slices.SortFunc(pools, func(a, b Pool) int {
		return cmp.Or(b.OutdatedReruns-a.OutdatedReruns, b.RerunsAtBoot-a.RerunsAtBoot, cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return pools
}

// total is every machine as one pool.
func (r *Report) total() Pool {
	total := Pool{Evictions: new(0)}
	for i := range r.Machines {
		total.add(&r.Machines[i])
	}
	return total
}

// optional prints a value, or the word given for a missing one.
func optional[T int | bool](value *T, missing string) string {
	if value == nil {
		return missing
	}
	return fmt.Sprint(*value)
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// headline is the report in two sentences.
func (r *Report) headline() (exposure, effort string) {
	t := r.total()
	exposure = fmt.Sprintf("%s: %d would rerun userdata at boot (%d outdated), %d with other findings, %d unknown, %d clear.",
		plural(t.Machines, "machine"), t.RerunsAtBoot, t.OutdatedReruns, t.Exposed, t.Unknown, t.Clear)
	effort = "Enforcing takes " + plural(t.Live, "live write") + " and " + plural(t.Restarts, "restart")
	if t.Restarts > 0 && t.Evictions != nil {
		effort += ", which would evict " + plural(*t.Evictions, "pod")
	}
	return exposure, effort + "."
}
