package extension

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/gardener/gardener/pkg/api/core/v1beta1/helper"
	gardencore "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	extensionsapi "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	"github.com/gardener/gardener/pkg/utils/retry"
	"github.com/go-logr/logr"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
)

const (
	// pollInterval is how often Delete and Migrate look at what they wait for.
	pollInterval = 2 * time.Second
	// leaveTimeout is how long Delete and Migrate wait before they report why. They are then called again.
	leaveTimeout = 30 * time.Second
)

// actuator serves Gardener's operations on an Extension.
type actuator struct{ *converger }

// Reconcile waits for nothing, so neither a restart nor a halt can hold up the shoot. No error holds up a hibernation.
func (a actuator) Reconcile(ctx context.Context, log logr.Logger, ex *extensionsapi.Extension) error {
	return a.exclusively(ctx, ex, func(ex *extensionsapi.Extension) error {
		switch s, err := a.converge(ctx, ex); {
		case err != nil && s.phase == asleep:
			log.Error(err, "Letting the hibernation go on; the follower tries again")
		case err != nil:
			return err
		case s.mistake != nil && s.phase != asleep:
			return helper.NewErrorWithCodes(s.mistake, gardencore.ErrorConfigurationProblem)
		case ex.Spec.ProviderConfig != nil && s.phase != asleep:
			err = errors.New(Type + " takes no providerConfig: remove it, and set annotations on the worker pools")
			return helper.NewErrorWithCodes(err, gardencore.ErrorConfigurationProblem)
		}
		return nil
	})
}

// Restore brings the halts back before the controller can start.
func (a actuator) Restore(ctx context.Context, _ logr.Logger, ex *extensionsapi.Extension) error {
	return a.exclusively(ctx, ex, func(ex *extensionsapi.Extension) error {
		if err := a.restoreState(ctx, ex); err != nil {
			return err
		}
		_, err := a.converge(ctx, ex)
		return err
	})
}

// Delete waits for restarts only if the shoot lives on.
func (a actuator) Delete(ctx context.Context, log logr.Logger, ex *extensionsapi.Extension) error {
	cluster, err := a.getCluster(ctx, ex.Namespace)
	if err != nil {
		return err
	}
	if phaseOf(cluster) == deleting {
		return a.ForceDelete(ctx, log, ex)
	}
	return a.leave(ctx, ex)
}

// ForceDelete reads no ledger and waits for nothing. gardenlet waits for the ManagedResources, or forces them away.
func (a actuator) ForceDelete(ctx context.Context, _ logr.Logger, ex *extensionsapi.Extension) error {
	return a.exclusively(ctx, ex, func(ex *extensionsapi.Extension) error {
		return errors.Join(a.setHold(ctx, ex.Namespace, false), a.abandon(ctx, ex.Namespace))
	})
}

// Migrate returns once no restart is under way and the controller is gone, so that two seeds never run one each.
func (a actuator) Migrate(ctx context.Context, _ logr.Logger, ex *extensionsapi.Extension) error {
	return a.leave(ctx, ex)
}

// leave converges until the controller has ended its restarts and is gone.
func (a actuator) leave(ctx context.Context, ex *extensionsapi.Extension) error {
	return retry.UntilTimeout(ctx, pollInterval, leaveTimeout, func(context.Context) (bool, error) {
		err := a.exclusively(ctx, ex, func(ex *extensionsapi.Extension) error {
			s, err := a.converge(ctx, ex)
			if err != nil {
				return err
			}
			return a.whatRemains(ctx, ex.Namespace, s)
		})
		if err != nil {
			return retry.MinorError(err)
		}
		return retry.Ok()
	})
}

func (a actuator) whatRemains(ctx context.Context, namespace string, s outcome) error {
	if len(s.restarting) > 0 {
		return fmt.Errorf("waiting for the restart of Machine %s to end; if it does not, see the log of Deployment %s and the ConfigMap %s",
			strings.Join(s.restarting, ", "), Type, ledger.Name)
	}
	names := []string{SeedResource, HoldResource, ShootResource}
	if s.phase == asleep {
		// The shoot's resource manager sleeps too.
		names = names[:2]
	}
	for _, name := range names {
		resource, err := getResource(ctx, a.client, namespace, name)
		if resource != nil {
			err = fmt.Errorf("waiting for gardener-resource-manager to delete ManagedResource %s", name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
