package provider

import (
	"context"
	"fmt"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
)

// Leases lists the controllers' Leases, which have the ledger's name.
func (s *Source) Leases() cluster.Informer[coordinationv1.LeaseSpec] {
	f := cluster.Typed("leases", s.Control.Coordination.Leases(s.Namespace), func(lease *coordinationv1.Lease) *coordinationv1.LeaseSpec { return &lease.Spec })
	f.FieldSelector = "metadata.name=" + ledger.Name
	return f
}

// Scope names what the Source covers, for messages.
func (s *Source) Scope() string {
	if s.Namespace == "" {
		return "all namespaces"
	}
	return "namespace " + s.Namespace
}

// CheckPlace fails where there is nothing of MCM's or ours, as in a mistyped namespace or another cluster.
func (s *Source) CheckPlace(ctx context.Context) error {
	f := s.Informers()
	// A pause must get through for someone who cannot list the Machines.
	if found, err := f.Machines.Any(ctx); found || err != nil && !apierrors.IsNotFound(err) {
		return nil
	}
	for _, exists := range []func(context.Context) (bool, error){f.Classes.Any, f.Ledgers.Any, s.Leases().Any} {
		if found, err := exists(ctx); found || err != nil && !apierrors.IsForbidden(err) {
			return s.ControlError(err)
		}
	}
	return fmt.Errorf("found no Machine, no MachineClass, and no ledger or Lease of userdata-scrubber in %s of %s: check --namespace and --context", s.Scope(), s.Control.Host)
}
