package provider

import (
	"cmp"
	"context"
	"fmt"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
)

// Stale fails while one of the stores cannot be refreshed. It sends no request.
func (s *Source) Stale() error {
	return stale(cmp.Or(s.Machines.Stale(), s.Classes.Stale(), s.Sets.Stale(), s.Deployments.Stale(), s.Secrets.Stale(), s.Ledgers.Stale(), s.Nodes.Stale()))
}

// Confirm fails unless the stores that hold the Machine's settings and the pauses are current. It must
// come before each irreversible step, and sends requests only about stores whose watches are silent.
func (s *Source) Confirm(ctx context.Context, m *view.Machine) error {
	if err := s.Stale(); err != nil {
		return err
	}
	i := s.Informers()
	return stale(cmp.Or(i.Classes.Confirm(ctx, &s.Classes), i.Deployments.Confirm(ctx, &s.Deployments),
		i.Ledgers.Confirm(ctx, &s.Ledgers), i.Machines.ConfirmOne(ctx, &s.Machines, m.Name)))
}

// ConfirmRestart is Confirm for a restart, which counts on the other Nodes too.
func (s *Source) ConfirmRestart(ctx context.Context, m *view.Machine) error {
	if err := s.Confirm(ctx, m); err != nil {
		return err
	}
	// Kubelets report often, so a silence is rare where the list is long.
	return stale(s.Informers().Nodes.Confirm(ctx, &s.Nodes))
}

func stale(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", plan.ErrStaleCache, cause)
}
