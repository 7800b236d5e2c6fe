package extension

import (
	"context"
	"errors"
	"fmt"

	extensionscontroller "github.com/gardener/gardener/extensions/pkg/controller"
	gardencore "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	extensionsapi "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	"github.com/gardener/gardener/pkg/extensions"
	machineapi "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
)

// phase is what Gardener is doing to a shoot.
type phase int

const (
	// resting is the only phase that allows restarts.
	resting phase = iota
	// working lasts until an operation has succeeded, through its errors and retries.
	working
	// asleep covers a hibernation from its start.
	asleep
	migrating
	deleting
)

func (p phase) leaving() bool { return p == migrating || p == deleting }

// phaseOf reads the Cluster's copy of the Shoot, which gardenlet writes as each operation starts and as it succeeds.
func phaseOf(cluster *extensionscontroller.Cluster) phase {
	switch last := cluster.Shoot.Status.LastOperation; {
	case cluster.Shoot.DeletionTimestamp != nil:
		return deleting
	case last != nil && last.Type == gardencore.LastOperationTypeMigrate:
		return migrating
	case extensionscontroller.IsHibernationEnabled(cluster):
		return asleep
	case last == nil || last.State != gardencore.LastOperationStateSucceeded || cluster.Shoot.Status.IsHibernated:
		return working
	}
	return resting
}

// getCluster returns the latest Cluster. It asks the API server only for its version, unless the cache is behind.
func (c *converger) getCluster(ctx context.Context, namespace string) (*extensionscontroller.Cluster, error) {
	key, cluster, latest := client.ObjectKey{Name: namespace}, &extensionsapi.Cluster{}, &metav1.PartialObjectMetadata{}
	latest.SetGroupVersionKind(extensionsapi.SchemeGroupVersion.WithKind(extensionsapi.ClusterResource))
	err := errors.Join(c.client.Get(ctx, key, latest), c.cache.Get(ctx, key, cluster))
	if err != nil || cluster.ResourceVersion != latest.ResourceVersion || cluster.Spec.Shoot.Raw == nil {
		cluster = &extensionsapi.Cluster{}
		if err := getLive(ctx, c.client, extensionsapi.ClusterResource, key, cluster); err != nil {
			return nil, err
		}
	}
	shoot, err := extensions.ShootFromCluster(cluster)
	if shoot == nil {
		return nil, errors.Join(err, fmt.Errorf("the Cluster %s holds no Shoot", namespace))
	}
	return &extensionscontroller.Cluster{ObjectMeta: cluster.ObjectMeta, Shoot: shoot}, nil
}

// optedIn reports whether some machine of the shoot may be opted in. Nothing
// here says which class is which pool's, so every pairing counts.
func (c *converger) optedIn(ctx context.Context, cluster *extensionscontroller.Cluster) (bool, error) {
	classes := machineAPIList("MachineClass")
	if err := c.client.List(ctx, classes, client.InNamespace(cluster.ObjectMeta.Name)); err != nil {
		return false, fmt.Errorf("list MachineClasses: %w", err)
	}
	defaults := policy.Layer{Source: policy.FromFlag, Annotations: c.config.DefaultsFor(cluster.Shoot)}
	// The empty class stands for those that the Worker has yet to write.
	for _, class := range append(classes.Items, metav1.PartialObjectMetadata{}) {
		for _, pool := range cluster.Shoot.Spec.Provider.Workers {
			if policy.Resolve(
				defaults,
				policy.Layer{Source: policy.FromClass, Annotations: class.Annotations},
				policy.Layer{Source: policy.FromPool, Annotations: pool.Annotations},
			).OptedIn() {
				return true, nil
			}
		}
	}
	return false, nil
}

// machineAPIObject and machineAPIList ask for the metadata alone of one of MCM's kinds.
func machineAPIObject(kind string) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: machineapi.SchemeGroupVersion.String(), Kind: kind}}
}

func machineAPIList(kind string) *metav1.PartialObjectMetadataList {
	return &metav1.PartialObjectMetadataList{TypeMeta: machineAPIObject(kind + "List").TypeMeta}
}
