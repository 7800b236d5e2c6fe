package status

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

// smallPage is the page size for ledgers and Leases, which are small enough for a whole seed's to come at once.
const smallPage = 500

// Reader makes reports from the stores of a Source.
type Reader struct {
	source *provider.Source
	leases cluster.Store[coordinationv1.LeaseSpec]
}

// Open lists what a report needs. With watch, it keeps that current until ctx ends.
func Open(ctx context.Context, s *provider.Source, watch bool) (*Reader, error) {
	r, f, leases := &Reader{source: s}, s.Informers(), s.Leases()
	f.Ledgers.PageSize, leases.PageSize = smallPage, smallPage
	var lists errgroup.Group
	lists.Go(func() error { return f.Ledgers.Load(ctx, &s.Ledgers) })
	lists.Go(func() error { return leases.Load(ctx, &r.leases) })
	// The sets come first, or each would link every Machine anew. Like the controller, we can do without them.
	err := f.Sets.Load(ctx, &s.Sets)
	if err == nil || apierrors.IsForbidden(err) {
		err = f.Machines.Load(ctx, &s.Machines)
	}
	if err = s.ControlError(cmp.Or(err, lists.Wait())); err == nil && len(s.Machines.All()) == 0 {
		err = s.CheckPlace(ctx)
	}
	if err == nil && watch {
		// The report says when a store is stale, and a log would spoil the screen.
		ctx = logr.NewContext(ctx, logr.Discard())
		go f.Sets.Run(ctx, &s.Sets)
		go f.Machines.Run(ctx, &s.Machines)
		go f.Ledgers.Run(ctx, &s.Ledgers)
		go leases.Run(ctx, &r.leases)
	}
	return r, err
}

// Report sums up what the stores hold now.
func (r *Reader) Report() Report {
	s, report := r.source, Report{Namespaces: []Namespace{}}
	if err := cmp.Or(s.Machines.Stale(), s.Ledgers.Stale(), r.leases.Stale()); err != nil {
		report.Errors = append(report.Errors, fmt.Sprintf("this is out of date: %v", err))
	}
	machines := map[string][]*view.Machine{}
	for _, key := range append(s.Ledgers.Keys(), s.Key("")) {
		machines[key.Namespace] = nil
	}
	delete(machines, "")
	for _, m := range s.Machines.All() {
		machines[m.Namespace] = append(machines[m.Namespace], m)
	}
	for _, name := range slices.Sorted(maps.Keys(machines)) {
		if _, err := s.Adopt(name); err != nil {
			report.Errors = append(report.Errors, fmt.Sprintf("namespace %s: %v", name, err))
		}
		l, _ := s.LedgerOf(name) // Adopt has told the error
		n := summarize(name, machines[name], cmp.Or(l, &ledger.Ledger{}), s.SettingsIn(name).MaxConcurrentRestarts)
		n.Leader = leader(r.leases.Get(types.NamespacedName{Namespace: name, Name: ledger.Name}), s.Clock.Now())
		report.Namespaces = append(report.Namespaces, n)
	}
	return report
}
