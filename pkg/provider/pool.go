package provider

import (
	"context"
	"slices"
	"strings"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
)

// UnlinkedPool loads the Machines, and returns the other name under which a halt of the pool may be
// stored. It returns "" if that cannot be told, or if the name stands for another pool too.
func (s *Source) UnlinkedPool(ctx context.Context, pool string) string {
	if i := s.Informers(); i.Sets.Load(ctx, &s.Sets) != nil || i.Machines.Load(ctx, &s.Machines) != nil {
		return ""
	}
	machines := s.Machines.All()
	inPool := func(m *view.Machine) bool { return strings.EqualFold(m.Pool(), pool) }
	at := slices.IndexFunc(machines, inPool)
	if at < 0 || slices.ContainsFunc(machines, func(m *view.Machine) bool { return !inPool(m) && m.UnlinkedPool() == machines[at].UnlinkedPool() }) {
		return ""
	}
	return machines[at].UnlinkedPool()
}
