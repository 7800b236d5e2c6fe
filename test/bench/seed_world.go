package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	gardencore "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	gardenconstants "github.com/gardener/gardener/pkg/apis/core/v1beta1/constants"
	extensionsapi "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	resourcesapi "github.com/gardener/gardener/pkg/apis/resources/v1alpha1"
	"github.com/gardener/gardener/pkg/client/kubernetes"
	"github.com/gardener/gardener/pkg/extensions"
	machineapi "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/extension"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/install/deploytest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

// seed is a cluster with what gardenlet keeps for each shoot. No resource manager runs.
type seed struct{ client.Client }

func shootNamespace(i int) string { return fmt.Sprint("shoot--bench--", i) }

func newSeed(ctx context.Context, cluster *sandbox.Cluster, profileKB int) (s seed, err error) {
	if err := deploytest.InstallGardenerCRDs(cluster, deploytest.SeedCRDs...); err != nil {
		return s, err
	}
	if s.Client, err = client.New(cluster.Config, client.Options{Scheme: kubernetes.SeedScheme}); err != nil {
		return s, err
	}
	profile := cloudProfile(profileKB)
	for i := 0; i < seedShoots && err == nil; i++ {
		err = s.addShoot(ctx, shootNamespace(i), profile)
	}
	return s, err
}

// cloudProfile is large for the same reason as a real one: its zones list the machine types that they lack.
func cloudProfile(kB int) *gardencore.CloudProfile {
	profile := &gardencore.CloudProfile{}
	for text := []byte{}; len(text) < 1000*kB; {
		zone := gardencore.AvailabilityZone{Name: "a"}
		for i := range 200 {
			zone.UnavailableMachineTypes = append(zone.UnavailableMachineTypes, fmt.Sprintf("m%d.12xlarge", i))
		}
		profile.Spec.Regions = append(profile.Spec.Regions, gardencore.Region{
			Name: fmt.Sprint("region-", len(profile.Spec.Regions)), Zones: []gardencore.AvailabilityZone{zone},
		})
		text, _ = json.Marshal(profile) // plain data
	}
	return profile
}

// addShoot adds one with three pools, and Extensions of three other types beside ours.
func (s seed) addShoot(ctx context.Context, namespace string, profile *gardencore.CloudProfile) error {
	named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: namespace, Name: name} }
	objects := []client.Object{
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace, Labels: map[string]string{gardenconstants.GardenRole: gardenconstants.GardenRoleShoot}}},
	}
	shoot := &gardencore.Shoot{}
	shoot.Spec.Provider.Type = "aws"
	// This stands for the rest of a real Shoot.
	shoot.Spec.Provider.InfrastructureConfig = &runtime.RawExtension{Raw: fmt.Appendf(nil, `{"filler":"%010000d"}`, 0)}
	shoot.Status.LastOperation = &gardencore.LastOperation{Type: gardencore.LastOperationTypeReconcile, State: gardencore.LastOperationStateSucceeded}
	for _, pool := range []string{"general", "databases", "batch"} {
		shoot.Spec.Provider.Workers = append(shoot.Spec.Provider.Workers, gardencore.Worker{
			Name: pool, Machine: gardencore.Machine{Type: "m6i.large"}, Minimum: 2, Maximum: 5, Zones: []string{"a", "b", "c"},
		})
		objects = append(objects, &machineapi.MachineClass{ObjectMeta: named(pool), Provider: "AWS", ProviderSpec: runtime.RawExtension{Raw: []byte("{}")}})
	}
	for _, kind := range []string{"shoot-dns-service", "shoot-cert-service", "shoot-networking-filter", extension.Type} {
		ex := &extensionsapi.Extension{ObjectMeta: named(kind)}
		ex.Spec.Type = kind
		objects = append(objects, ex)
	}
	errs := []error{extensions.SyncClusterResourceToSeed(ctx, s, namespace, shoot, profile, &gardencore.Seed{})}
	for _, object := range objects {
		errs = append(errs, s.Create(ctx, object))
	}
	return errors.Join(errs...)
}

// waitUntilHealthy reports each ManagedResource as healthy, and waits until each Extension says the same.
func (s seed) waitUntilHealthy(ctx context.Context, process *sandbox.Process) error {
	for i := 0; i < seedShoots && !process.Exited(); {
		switch err := s.checkHealthy(ctx, shootNamespace(i)); {
		case err == nil:
			i++
		case !cloud.Sleep(ctx, time.Second):
			return err
		default:
			if err := s.reportResources(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s seed) checkHealthy(ctx context.Context, namespace string) error {
	ex, resource := &extensionsapi.Extension{}, &resourcesapi.ManagedResource{}
	err := errors.Join(
		s.Get(ctx, client.ObjectKey{Namespace: namespace, Name: extension.Type}, ex),
		s.Get(ctx, client.ObjectKey{Namespace: namespace, Name: extension.SeedResource}, resource),
	)
	healthy := len(ex.Status.Conditions) > 0 && len(resource.Status.Conditions) > 0
	for _, condition := range ex.Status.Conditions {
		healthy = healthy && condition.Status == gardencore.ConditionTrue
	}
	if err == nil && !healthy {
		err = fmt.Errorf("the Extension in %s has the conditions %v", namespace, ex.Status.Conditions)
	}
	return err
}

func (s seed) reportResources(ctx context.Context) error {
	var list resourcesapi.ManagedResourceList
	errs := []error{s.List(ctx, &list)}
	for _, resource := range list.Items {
		if resource.Status.ObservedGeneration == resource.Generation {
			continue
		}
		resource.Status = resourcesapi.ManagedResourceStatus{ObservedGeneration: resource.Generation}
		resource.Status.Resources = slices.Repeat([]resourcesapi.ObjectReference{{
			ObjectReference: corev1.ObjectReference{APIVersion: "apps/v1", Kind: "Deployment", Namespace: resource.Namespace, Name: extension.Type},
			Labels:          map[string]string{"app.kubernetes.io/name": extension.Type, "app.kubernetes.io/instance": extension.Type},
		}}, 8)
		for _, kind := range []gardencore.ConditionType{resourcesapi.ResourcesApplied, resourcesapi.ResourcesHealthy} {
			resource.Status.Conditions = append(resource.Status.Conditions, gardencore.Condition{
				Type: kind, Status: gardencore.ConditionTrue, LastTransitionTime: metav1.Now(), LastUpdateTime: metav1.Now(),
			})
		}
		errs = append(errs, s.Status().Update(ctx, &resource))
	}
	return errors.Join(errs...)
}

// resync has the extension go through each shoot, as it does once an hour. It adds
// a pause to each ledger, and waits for the copy in the Extension's state.
func (s seed) resync(ctx context.Context, process *sandbox.Process) error {
	for i := range seedShoots {
		if _, err := (ledger.Store{Client: s, Namespace: shootNamespace(i)}).Update(ctx, func(l *ledger.Ledger) error {
			l.Pause(ledger.Operator, time.Now())
			return nil
		}); err != nil {
			return err
		}
	}
	for i := 0; i < seedShoots && !process.Exited(); {
		ex := &extensionsapi.Extension{}
		if err := s.Get(ctx, client.ObjectKey{Namespace: shootNamespace(i), Name: extension.Type}, ex); err != nil {
			return err
		}
		if ex.Status.State != nil {
			i++
		} else {
			cloud.Sleep(ctx, time.Second)
		}
	}
	return nil
}
