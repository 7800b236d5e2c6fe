// Package extension runs userdata-scrubber in the control plane of each Gardener shoot that opts in.
//
// Gardener reconciles an Extension only while it works on the shoot, which is
// just when restarts must pause. So two controllers share one step, converge:
// the actuator serves Gardener's operations, and the follower serves what
// happens between them.
package extension

import (
	"context"
	"errors"

	extensioncontroller "github.com/gardener/gardener/extensions/pkg/controller/extension"
	resourcesapi "github.com/gardener/gardener/pkg/apis/resources/v1alpha1"
	"github.com/gardener/gardener/pkg/client/kubernetes"
	"github.com/gardener/gardener/pkg/utils/managedresources"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/utils/keymutex"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

const (
	// Type is that of the Extension resources that we serve.
	Type = "userdata-scrubber"
	// Name is the extension's own.
	Name = "gardener-extension-" + Type
	// Holder holds the extension's pause in a shoot's ledger.
	Holder = ledger.Gardener

	finalizer = extensioncontroller.FinalizerPrefix + "/" + Type
)

// Options are the extension's settings.
type Options struct {
	Config Config
	// Namespace is the extension's own.
	Namespace string
	// Workers is how many shoots each of the two controllers serves at once.
	Workers int
	// IgnoreOperationAnnotation runs the actuator without a request from gardenlet.
	IgnoreOperationAnnotation bool
}

// NewManager returns a manager with the actuator and the follower. It sets base's scheme, cache and client.
func NewManager(ctx context.Context, seed *rest.Config, base manager.Options, o Options) (manager.Manager, error) {
	live, err := client.NewWithWatch(seed, client.Options{Scheme: kubernetes.SeedScheme})
	if err != nil {
		return nil, err
	}
	if err := o.Config.checkDeployment(ctx, live, o.Namespace); err != nil {
		return nil, err
	}
	// A seed has thousands of Machines, ConfigMaps and ManagedResources: cache only ours.
	base.Scheme = kubernetes.SeedScheme
	base.Cache = cache.Options{DefaultTransform: cache.TransformStripManagedFields(), ByObject: map[client.Object]cache.ByObject{
		machineAPIObject("Machine"):     {Label: labels.SelectorFromSet(labels.Set{record.StateLabel: string(record.Restarting)})},
		&corev1.ConfigMap{}:             {Field: fields.OneTermEqualSelector("metadata.name", ledger.Name)},
		&resourcesapi.ManagedResource{}: {Label: labels.SelectorFromSet(labels.Set{managedresources.LabelKeyOrigin: Name})},
	}}
	base.Cache.NewInformer = informerSource{live}.newInformer
	base.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&coordinationv1.Lease{}}}
	mgr, err := manager.New(seed, base)
	if err != nil {
		return nil, err
	}
	c := &converger{client: live, cache: mgr.GetCache(), config: o.Config, locks: keymutex.NewHashed(40 * o.Workers)}

	return mgr, errors.Join(
		extensioncontroller.Add(mgr, extensioncontroller.AddArgs{
			Actuator:                  actuator{c},
			Name:                      Type,
			FinalizerSuffix:           Type,
			Type:                      Type,
			ControllerOptions:         controller.Options{MaxConcurrentReconciles: o.Workers},
			Predicates:                extensioncontroller.DefaultPredicates(ctx, mgr, o.IgnoreOperationAnnotation),
			IgnoreOperationAnnotation: o.IgnoreOperationAnnotation,
		}),
		addFollower(mgr, c, o.Workers),
	)
}
