package extension

import (
	"context"
	"fmt"
	"time"

	extensionsapi "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	"github.com/gardener/gardener/pkg/extensions"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// decodeCluster leaves out the CloudProfile and the Seed, which are large and unused. It also leaves
// out a Shoot that cannot be read, since Gardener's library would skip its Extension in silence.
func decodeCluster(raw *unstructured.Unstructured) (*extensionsapi.Cluster, error) {
	unstructured.RemoveNestedField(raw.Object, "spec", "cloudProfile")
	unstructured.RemoveNestedField(raw.Object, "spec", "seed")
	cluster := &extensionsapi.Cluster{}
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, cluster)
	if _, err := extensions.ShootFromCluster(cluster); err != nil {
		cluster.Spec.Shoot.Raw = nil
		return cluster, fmt.Errorf("cannot read the Shoot in Cluster %s: %w", cluster.Name, err)
	}
	return cluster, err
}

// decodeExtension leaves out another type's status, and one that cannot be read. The next health report repairs ours.
func decodeExtension(raw *unstructured.Unstructured) (*extensionsapi.Extension, error) {
	ex := &extensionsapi.Extension{}
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, ex)
	if err != nil || ex.Spec.Type != Type {
		delete(raw.Object, "status")
		ex = &extensionsapi.Extension{}
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, ex)
	}
	return ex, err
}

// informerFactory makes the cache's informers. The usual ones hold a whole list at once, and fail on one odd object.
func informerFactory(seed dynamic.Interface) func(toolscache.ListerWatcher, runtime.Object, time.Duration, toolscache.Indexers) toolscache.SharedIndexInformer {
	return func(source toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		switch example.(type) {
		case *extensionsapi.Cluster:
			// A Cluster's CloudProfile can take a megabyte.
			source = decodeEach(seed.Resource(extensionsapi.SchemeGroupVersion.WithResource("clusters")), 2, decodeCluster)
		case *extensionsapi.Extension:
			source = decodeEach(seed.Resource(extensionsapi.SchemeGroupVersion.WithResource("extensions")), 100, decodeExtension)
		}
		return toolscache.NewSharedIndexInformer(source, example, resync, indexers)
	}
}

// decodeEach lists in pages and watches. It keeps whatever decodeOne could read of each object.
func decodeEach[T runtime.Object](api dynamic.ResourceInterface, pageSize int64, decodeOne func(*unstructured.Unstructured) (T, error)) *toolscache.ListWatch {
	convert := func(raw *unstructured.Unstructured) runtime.Object {
		object, err := decodeOne(raw)
		if err != nil {
			log.Log.Error(err, "Cannot read all of an object", "kind", raw.GetKind(), "name", raw.GetName())
		}
		return object
	}
	return &toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			list := &metainternal.List{}
			for options := (metav1.ListOptions{Limit: pageSize}); ; {
				page, err := api.List(ctx, options)
				if err != nil {
					return nil, err
				}
				for _, raw := range page.Items {
					list.Items = append(list.Items, convert(&raw))
				}
				if list.ResourceVersion, options.Continue = page.GetResourceVersion(), page.GetContinue(); options.Continue == "" {
					return list, nil
				}
			}
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			events, err := api.Watch(ctx, options)
			if err != nil {
				return nil, err
			}
			return watch.Filter(events, func(event watch.Event) (watch.Event, bool) {
				if raw, ok := event.Object.(*unstructured.Unstructured); ok && event.Type != watch.Error {
					event.Object = convert(raw)
				}
				return event, true
			}), nil
		},
	}
}

// getLive reads an object of Gardener's extensions API from the API server, in the same way as the cache does.
func getLive[T any](ctx context.Context, c client.Reader, kind string, key client.ObjectKey, decodeOne func(*unstructured.Unstructured) (*T, error)) (*T, error) {
	raw := &unstructured.Unstructured{}
	raw.SetGroupVersionKind(extensionsapi.SchemeGroupVersion.WithKind(kind))
	if err := c.Get(ctx, key, raw); err != nil {
		return nil, err
	}
	return decodeOne(raw)
}
