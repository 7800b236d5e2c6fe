package audit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
)

// load returns the Machines to audit. The stores get all, since a restart depends on the rest of its pool.
func (a *auditor) load(ctx context.Context) ([]*view.Machine, error) {
	s, informers := a.source, a.source.Informers()
	setsErr := informers.Sets.Load(ctx, &s.Sets) // first, or each set would link every Machine anew
	if err := informers.Machines.Load(ctx, &s.Machines); err != nil {
		return nil, s.ControlError(err)
	}
	if apierrors.IsForbidden(setsErr) {
		a.Notes = append(a.Notes, "MachineDeployments were found by the Machines' labels, for want of the right to list MachineSets.")
	} else if setsErr != nil {
		a.failed("MachineDeployments were found by the Machines' labels", s.ControlError(setsErr))
	}
	if len(s.Machines.All()) == 0 {
		if err := s.CheckPlace(ctx); err != nil {
			return nil, err
		}
	}
	selected := &s.Machines
	if a.Selector != "" {
		selected, informers.Machines.LabelSelector = &cluster.Store[view.Machine]{Link: s.Machines.Link}, a.Selector
		if err := informers.Machines.Load(ctx, selected); err != nil {
			return nil, s.ControlError(err)
		}
	}
	machines, err := a.choose(selected.All())
	if err != nil || len(machines) == 0 {
		a.Notes = append(a.Notes, "The audit covered "+a.source.Scope()+".")
		return nil, err
	}

	if err := informers.Classes.Load(ctx, &s.Classes); err != nil {
		a.failed("no VM was read", s.ControlError(err))
	}
	if err := informers.Deployments.Load(ctx, &s.Deployments); err != nil {
		a.failed("the pools' settings are taken from the Machines' copies", s.ControlError(err))
	}
	a.adopt(ctx, machines)
	if s.Target == nil {
		a.Notes = append(a.Notes, "With no target cluster, the Node checks, evictions and live tokens are unknown.")
		return machines, nil
	}
	if err := informers.Nodes.Load(ctx, &s.Nodes); err != nil {
		a.failed("the Node checks are unknown", fmt.Errorf("target cluster %s: %w", s.Target.Host, err))
	}
	return machines, nil
}

// adopt reads the ledgers, and takes each namespace's settings from its controller.
func (a *auditor) adopt(ctx context.Context, machines []*view.Machine) {
	s := a.source
	switch err := s.Informers().Ledgers.Load(ctx, &s.Ledgers); {
	case apierrors.IsForbidden(err):
		a.Notes = append(a.Notes, "Pauses, halted pools and the controller's settings were not checked, for want of the right to list the ConfigMap userdata-scrubber.")
	case err != nil:
		a.failed("pauses, halted pools and the controller's settings are unknown", err)
	}
	for _, m := range slices.CompactFunc(slices.Clone(machines), func(a, b *view.Machine) bool { return a.Namespace == b.Namespace }) {
		adopted, err := s.Adopt(m.Namespace)
		if a.Adopted = a.Adopted || adopted; err != nil {
			a.failed("the ledger in namespace "+m.Namespace+" is of no use", err)
		}
	}
}

// choose fails on a name that matches nothing, so that a slip does not pass for a clean audit.
func (a *auditor) choose(machines []*view.Machine) ([]*view.Machine, error) {
	slices.SortFunc(machines, func(a, b *view.Machine) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	if a.Machine != "" {
		at := slices.IndexFunc(machines, func(m *view.Machine) bool { return sameName(a.Machine, m.Name) })
		if at < 0 {
			at = slices.IndexFunc(machines, func(m *view.Machine) bool { return sameName(a.Machine, m.Node) })
		}
		if at < 0 {
			return nil, fmt.Errorf("there is no Machine %q in %s, nor one with a Node of that name", a.Machine, a.source.Scope())
		}
		return machines[at : at+1], nil
	}
	for _, pool := range a.Pools {
		if !slices.ContainsFunc(a.source.Machines.All(), func(m *view.Machine) bool { return inPool(m, pool) }) {
			return nil, fmt.Errorf("there is no pool %q in %s, which has %s", pool, a.source.Scope(), a.poolNames())
		}
	}
	return slices.DeleteFunc(machines, func(m *view.Machine) bool {
		return len(a.Pools) > 0 && !slices.ContainsFunc(a.Pools, func(pool string) bool { return inPool(m, pool) })
	}), nil
}

func (a *auditor) poolNames() string {
	const most = 20
	var names []string
	for _, m := range a.source.Machines.All() {
		names = append(names, m.Pool())
	}
	slices.Sort(names)
	if names = slices.Compact(names); len(names) > most {
		names = append(names[:most], "and more")
	}
	return cmp.Or(strings.Join(names, ", "), "no Machines")
}

func inPool(m *view.Machine, pool string) bool {
	return sameName(pool, m.Pool()) || sameName(pool, m.UnlinkedPool()) || sameName(pool, m.Deployment)
}

func sameName(typed, name string) bool {
	return name != "" && strings.EqualFold(strings.TrimSpace(typed), name)
}
