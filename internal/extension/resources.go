package extension

import (
	"context"
	"errors"
	"fmt"

	resourcesapi "github.com/gardener/gardener/pkg/apis/resources/v1alpha1"
	"github.com/gardener/gardener/pkg/utils/managedresources"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// The ManagedResources in a shoot's namespace.
const (
	// SeedResource holds the controller, with its rights in the seed and its access to the shoot.
	SeedResource = "extension-" + Type + "-seed"
	// ShootResource holds its rights in the shoot.
	ShootResource = "extension-" + Type + "-shoot"
	// HoldResource is empty, and keeps a migration waiting until restarts are paused and none is under way.
	HoldResource = "extension-" + Type + "-hold"
)

// getResource returns nil for a ManagedResource that does not exist.
func getResource(ctx context.Context, c client.Reader, namespace, name string) (*resourcesapi.ManagedResource, error) {
	resource := &resourcesapi.ManagedResource{}
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, resource); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return resource, nil
}

func isDeployed(ctx context.Context, c client.Reader, namespace string) (bool, error) {
	resource, err := getResource(ctx, c, namespace, SeedResource)
	return resource != nil && resource.DeletionTimestamp == nil, err
}

func (c *converger) deploy(ctx context.Context, namespace string, values Values) error {
	seed, err := render(namespace, values)
	if err != nil {
		return fmt.Errorf("render the controller's chart: %w", err)
	}
	// Our own origin keeps gardenlet from deleting these while a restart needs them.
	return errors.Join(
		managedresources.CreateForShoot(ctx, c.client, namespace, ShootResource, Name, false, c.config.shootManifests),
		managedresources.CreateForSeedWithLabels(ctx, c.client, namespace, SeedResource, false, map[string]string{managedresources.LabelKeyOrigin: Name}, resourceData(seed)),
	)
}

// remove asks for the removal of the controller and its rights. In a hibernated shoot the rights go at its wake-up.
func (c *converger) remove(ctx context.Context, namespace string) error {
	for _, name := range []string{SeedResource, ShootResource} {
		resource, err := getResource(ctx, c.client, namespace, name)
		if resource != nil && resource.DeletionTimestamp == nil {
			err = managedresources.Delete(ctx, c.client, namespace, name, true)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// abandon removes the controller and leaves the shoot's side as it is, for a shoot that moves or goes.
func (c *converger) abandon(ctx context.Context, namespace string) error {
	if err := managedresources.SetKeepObjects(ctx, c.client, namespace, ShootResource, true); err != nil {
		return err
	}
	return c.remove(ctx, namespace)
}
