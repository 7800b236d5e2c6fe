package extension

import (
	"context"
	"errors"

	gardenconstants "github.com/gardener/gardener/pkg/apis/core/v1beta1/constants"
	resourcesapi "github.com/gardener/gardener/pkg/apis/resources/v1alpha1"
	"github.com/gardener/gardener/pkg/controllerutils"
	"github.com/gardener/gardener/pkg/utils/managedresources"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// setHold keeps a migration from taking a stopped VM's Machine, class and cloud credentials away.
//
// Waiting in Migrate is not enough: gardenlet deletes those alongside it. But
// before both, it deletes the ManagedResources of its own origin and waits until
// they are gone. So the hold is one of those, with our finalizer on it.
func (c *converger) setHold(ctx context.Context, namespace string, held bool) error {
	hold, err := getResource(ctx, c.client, namespace, HoldResource)
	switch {
	case err != nil || hold == nil && !held:
		return err
	case !held:
		// Deleted first, so that no hold is ever left that lacks our finalizer.
		if err := c.client.Delete(ctx, hold); err != nil {
			return client.IgnoreNotFound(err)
		}
		if hold, err = getResource(ctx, c.client, namespace, HoldResource); hold == nil {
			return err
		}
		return controllerutils.RemoveFinalizers(ctx, c.client, hold, finalizer)
	case hold != nil && hold.DeletionTimestamp != nil && !controllerutil.ContainsFinalizer(hold, finalizer):
		return errors.New("waiting for gardener-resource-manager to delete the earlier ManagedResource " + HoldResource)
	case hold != nil:
		return nil
	}
	return c.client.Create(ctx, &resourcesapi.ManagedResource{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:  namespace,
			Name:       HoldResource,
			Labels:     map[string]string{managedresources.LabelKeyOrigin: managedresources.LabelValueGardener},
			Finalizers: []string{finalizer},
		},
		Spec: resourcesapi.ManagedResourceSpec{
			Class:      new(gardenconstants.SeedResourceManagerClass),
			SecretRefs: []corev1.LocalObjectReference{},
		},
	})
}
