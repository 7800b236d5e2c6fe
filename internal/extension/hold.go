package extension

import (
	"context"

	gardenconstants "github.com/gardener/gardener/pkg/apis/core/v1beta1/constants"
	resourcesapi "github.com/gardener/gardener/pkg/apis/resources/v1alpha1"
	"github.com/gardener/gardener/pkg/utils/managedresources"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// setHold keeps a migration from taking a stopped VM's Machine, class and cloud credentials away.
//
// Waiting in Migrate is not enough: gardenlet deletes those alongside it. But
// before both, it deletes the ManagedResources of its own origin and waits until
// they are gone. So the hold is one of those, with our finalizer on it.
func (c *converger) setHold(ctx context.Context, namespace string, held bool) error {
	if !held {
		return c.release(ctx, namespace, HoldResource)
	}
	return client.IgnoreAlreadyExists(c.client.Create(ctx, &resourcesapi.ManagedResource{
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
	}))
}
