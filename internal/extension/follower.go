package extension

import (
	"context"
	"errors"
	"time"

	extensionscontroller "github.com/gardener/gardener/extensions/pkg/controller"
	gardencore "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	gardenconstants "github.com/gardener/gardener/pkg/apis/core/v1beta1/constants"
	extensionsapi "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	resourcesapi "github.com/gardener/gardener/pkg/apis/resources/v1alpha1"
	predicateutils "github.com/gardener/gardener/pkg/controllerutils/predicate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// resyncPeriod bounds how long a change that no watch reports, such as a ManagedResource's deleted Secret, can last.
const resyncPeriod = time.Hour

// follower converges between Gardener's operations: when one starts or ends, a
// class opts in, the ledger changes, or the extension starts with new caps. It
// also serves failed shoots, which Gardener's library skips, and it leaves
// lastOperation alone: its errors go into a health condition, and fail no shoot.
type follower struct{ *converger }

func addFollower(mgr manager.Manager, c *converger, workers int) error {
	f := follower{c}
	byNamespace := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, o client.Object) []reconcile.Request {
		return f.extensionsIn(ctx, o.GetNamespace())
	})
	byName := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, o client.Object) []reconcile.Request {
		return f.extensionsIn(ctx, o.GetName())
	})
	// The rest of the status is our own work.
	operationChanged := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return !equality.Semantic.DeepEqual(lastOperation(e.ObjectOld), lastOperation(e.ObjectNew))
	}}
	// Only restarting Machines are cached, so one that loses that label counts as deleted.
	restartEnded := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool { return e.ObjectNew.GetDeletionTimestamp() != nil }}
	return builder.ControllerManagedBy(mgr).
		Named(Type+"-follower").
		WithOptions(controller.Options{
			MaxConcurrentReconciles: workers,
			ReconciliationTimeout:   time.Minute,
			// The default backoff grows to 16 minutes, which is too late for a pause.
			RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, 30*time.Second),
		}).
		For(&extensionsapi.Extension{}, builder.WithPredicates(predicateutils.HasType(Type), operationChanged)).
		Watches(&extensionsapi.Cluster{}, byName).
		Watches(&corev1.ConfigMap{}, byNamespace).
		Watches(machineAPIObject("MachineClass"), byNamespace, builder.WithPredicates(predicate.AnnotationChangedPredicate{})).
		Watches(machineAPIObject("Machine"), byNamespace, builder.WithPredicates(restartEnded)).
		Watches(&resourcesapi.ManagedResource{}, byNamespace).
		Complete(f)
}

func lastOperation(o client.Object) *gardencore.LastOperation {
	return o.(extensionsapi.Object).GetExtensionStatus().GetLastOperation()
}

func (f follower) extensionsIn(ctx context.Context, namespace string) []reconcile.Request {
	var list extensionsapi.ExtensionList
	if err := f.cache.List(ctx, &list, client.InNamespace(namespace)); err != nil {
		log.FromContext(ctx).Error(err, "Cannot list Extensions", "namespace", namespace)
	}
	var requests []reconcile.Request
	for _, ex := range list.Items {
		if ex.Spec.Type == Type {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&ex)})
		}
	}
	return requests
}

func (f follower) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	seen := &extensionsapi.Extension{}
	if err := f.cache.Get(ctx, request.NamespacedName, seen); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	var s outcome
	err := f.exclusively(ctx, seen, func(ex *extensionsapi.Extension) (err error) {
		if !isSettled(ex) {
			return nil
		}
		s, err = f.converge(ctx, ex)
		return errors.Join(err, f.reportHealth(ctx, ex, s.phase, errors.Join(err, s.mistake)))
	})
	switch {
	case err != nil:
		return reconcile.Result{}, err
	case len(s.restarting) > 0:
		// The watch misses a Machine that is in the ledger and has yet to get its label.
		return reconcile.Result{RequeueAfter: time.Minute}, nil
	}
	return reconcile.Result{RequeueAfter: resyncPeriod}, nil
}

// isSettled reports whether the actuator has taken the Extension on, and is not moving or deleting it.
func isSettled(ex *extensionsapi.Extension) bool {
	operation := operationOf(ex)
	return controllerutil.ContainsFinalizer(ex, finalizer) &&
		(operation == gardencore.LastOperationTypeCreate || operation == gardencore.LastOperationTypeReconcile) &&
		!extensionscontroller.IsMigrated(ex) &&
		ex.Annotations[gardenconstants.GardenerOperation] != gardenconstants.GardenerOperationWaitForState
}
