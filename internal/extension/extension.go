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
	"time"

	extensionsconfig "github.com/gardener/gardener/extensions/pkg/apis/config/v1alpha1"
	extensioncontroller "github.com/gardener/gardener/extensions/pkg/controller/extension"
	"github.com/gardener/gardener/extensions/pkg/controller/healthcheck"
	"github.com/gardener/gardener/extensions/pkg/controller/healthcheck/general"
	"github.com/gardener/gardener/extensions/pkg/controller/heartbeat"
	gardencore "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	extensionsapi "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	resourcesapi "github.com/gardener/gardener/pkg/apis/resources/v1alpha1"
	"github.com/gardener/gardener/pkg/client/kubernetes"
	"github.com/gardener/gardener/pkg/utils/managedresources"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	"k8s.io/utils/keymutex"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
)

const (
	// Type is that of the Extension resources that we serve.
	Type = "userdata-scrubber"
	// Name is the extension's own.
	Name = "gardener-extension-" + Type
	// Holder holds the extension's pause in a shoot's ledger.
	Holder ledger.Holder = "gardener"

	finalizer = extensioncontroller.FinalizerPrefix + "/" + Type
	workers   = 20
)

// Options are the extension's settings.
type Options struct {
	Config Config
	// Namespace is the extension's own, for its heartbeat.
	Namespace string
	// HealthCheckPeriod is how often each shoot's health is reported.
	HealthCheckPeriod time.Duration
}

// NewManager returns a manager with all of the extension's controllers. It sets base's scheme, cache and client.
func NewManager(ctx context.Context, seed *rest.Config, base manager.Options, o Options) (manager.Manager, error) {
	// A seed has thousands of Machines, ConfigMaps and ManagedResources: cache only ours.
	base.Scheme = kubernetes.SeedScheme
	base.Cache = cache.Options{DefaultTransform: cache.TransformStripManagedFields(), ByObject: map[client.Object]cache.ByObject{
		machineAPIObject("Machine"):     {Label: labels.SelectorFromSet(restartingLabel)},
		&corev1.ConfigMap{}:             {Field: fields.OneTermEqualSelector("metadata.name", ledger.Name)},
		&resourcesapi.ManagedResource{}: {Label: labels.SelectorFromSet(labels.Set{managedresources.LabelKeyOrigin: Name})},
	}}
	base.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&coordinationv1.Lease{}}}
	mgr, err := manager.New(seed, base)
	if err != nil {
		return nil, err
	}
	live, err := client.New(seed, client.Options{Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), HTTPClient: mgr.GetHTTPClient()})
	if err != nil {
		return nil, err
	}
	c := &converger{client: live, config: o.Config, locks: keymutex.NewHashed(10 * workers)}

	return mgr, errors.Join(
		extensioncontroller.Add(mgr, extensioncontroller.AddArgs{
			Actuator:          actuator{c},
			Name:              Type,
			FinalizerSuffix:   Type,
			Type:              Type,
			ControllerOptions: controller.Options{MaxConcurrentReconciles: workers},
			Predicates:        extensioncontroller.DefaultPredicates(ctx, mgr, false),
		}),
		addFollower(mgr, c),
		addHealthCheck(mgr, o.HealthCheckPeriod),
		heartbeat.Add(mgr, heartbeat.AddArgs{ExtensionName: Name, Namespace: o.Namespace, RenewIntervalSeconds: 30, Clock: clock.RealClock{}}),
	)
}

// addHealthCheck reports on what we deployed. A halted pool is left to the alerts: the shoot itself is fine.
func addHealthCheck(mgr manager.Manager, period time.Duration) error {
	deployed := func(ctx context.Context, c client.Client, ex client.Object, _ any) bool {
		exists, err := isDeployed(ctx, c, ex.GetNamespace())
		return exists || err != nil
	}
	return healthcheck.DefaultRegistration(
		Type,
		extensionsapi.SchemeGroupVersion.WithKind(extensionsapi.ExtensionResource),
		func() client.ObjectList { return &extensionsapi.ExtensionList{} },
		func() extensionsapi.Object { return &extensionsapi.Extension{} },
		mgr,
		healthcheck.DefaultAddArgs{HealthCheckConfig: extensionsconfig.HealthCheckConfig{SyncPeriod: metav1.Duration{Duration: period}}},
		nil,
		[]healthcheck.ConditionTypeToHealthCheck{
			{ConditionType: string(gardencore.ShootControlPlaneHealthy), PreCheckFunc: deployed, HealthCheck: general.CheckManagedResource(SeedResource)},
			{ConditionType: string(gardencore.ShootSystemComponentsHealthy), PreCheckFunc: deployed, HealthCheck: general.CheckManagedResource(ShootResource)},
		},
		nil,
	)
}
