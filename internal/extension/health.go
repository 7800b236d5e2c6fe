package extension

import (
	"context"
	"fmt"
	"strconv"

	"github.com/gardener/gardener/pkg/api/core/v1beta1/helper"
	gardencore "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	extensionsapi "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	resourcesapi "github.com/gardener/gardener/pkg/apis/resources/v1alpha1"
	"github.com/gardener/gardener/pkg/utils/kubernetes/health"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// reportHealth sets the two conditions that gardenlet passes on to the Shoot. failure is that of the last converge.
// It is called on each change, since Gardener's health check library would write to every Extension twice a minute.
// A halted pool is left to the alerts: the shoot itself is fine.
func (c *converger) reportHealth(ctx context.Context, ex *extensionsapi.Extension, now phase, failure error) error {
	before := ex.DeepCopy()
	for _, check := range []struct {
		condition gardencore.ConditionType
		resource  string
	}{{gardencore.ShootControlPlaneHealthy, SeedResource}, {gardencore.ShootSystemComponentsHealthy, ShootResource}} {
		resource, err := getResource(ctx, c.client, ex.Namespace, check.resource)
		if err != nil {
			return err
		}
		status, reason, message := gardencore.ConditionTrue, "HealthCheckSuccessful", "All health checks successful"
		if check.resource == SeedResource && failure != nil {
			status, reason, message = gardencore.ConditionFalse, "ReconcileFailed", "The landscape's defaults and caps may not all be in force: "+failure.Error()
		} else if resource != nil && resource.DeletionTimestamp == nil && now != asleep {
			if state, err := checkResource(resource); err != nil {
				status, reason, message = state, "HealthCheckUnsuccessful", err.Error()
			}
		}
		old := helper.GetOrInitConditionWithClock(clock.RealClock{}, ex.Status.Conditions, check.condition)
		ex.Status.Conditions = helper.MergeConditions(ex.Status.Conditions, helper.UpdatedConditionWithClock(clock.RealClock{}, old, status, reason, message))
	}
	return c.patchStatus(ctx, before, ex)
}

// checkResource returns an error, with the status to report, unless what the ManagedResource holds is in force.
func checkResource(resource *resourcesapi.ManagedResource) (gardencore.ConditionStatus, error) {
	if ignored, _ := strconv.ParseBool(resource.Annotations[resourcesapi.Ignore]); ignored {
		return gardencore.ConditionFalse, fmt.Errorf("no change is applied while ManagedResource %s has the annotation %s", resource.Name, resourcesapi.Ignore)
	}
	if err := health.CheckManagedResource(resource); err != nil {
		return gardencore.ConditionFalse, err
	}
	rollout := helper.GetCondition(resource.Status.Conditions, resourcesapi.ResourcesProgressing)
	if resource.Name == SeedResource && rollout != nil && rollout.Status == gardencore.ConditionTrue {
		return gardencore.ConditionProgressing, fmt.Errorf("a controller with earlier settings may still run: %s", rollout.Message)
	}
	return gardencore.ConditionTrue, nil
}

// patchStatus sends no request where nothing has changed.
func (c *converger) patchStatus(ctx context.Context, before, ex *extensionsapi.Extension) error {
	patch := client.MergeFrom(before)
	if change, err := patch.Data(ex); err != nil || string(change) == "{}" {
		return err
	}
	if err := c.client.Status().Patch(ctx, ex, patch); err != nil {
		return fmt.Errorf("write the Extension's status: %w", err)
	}
	return nil
}
