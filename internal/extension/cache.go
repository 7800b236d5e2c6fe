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
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// decode reads what we use of a Cluster or an Extension. Even with an error, the object is fit for the cache.
func decode(raw *unstructured.Unstructured, object client.Object) error {
	// The CloudProfile, the Seed and another extension's state are large, and must not matter if they are malformed.
	unstructured.RemoveNestedField(raw.Object, "spec", "cloudProfile")
	unstructured.RemoveNestedField(raw.Object, "spec", "seed")
	convert := runtime.DefaultUnstructuredConverter.FromUnstructured
	if kind, _, _ := unstructured.NestedString(raw.Object, "spec", "type"); kind != Type || convert(raw.Object, &extensionsapi.Extension{}) != nil {
		// If it is ours, the next health report repairs it.
		delete(raw.Object, "status")
	}
	err := convert(raw.Object, object)
	if cluster, ok := object.(*extensionsapi.Cluster); ok {
		if _, err := extensions.ShootFromCluster(cluster); err != nil {
			// With it, Gardener's library would skip the shoot's Extension in silence.
			cluster.Spec.Shoot.Raw = nil
			return fmt.Errorf("cannot read the Shoot in Cluster %s: %w", cluster.Name, err)
		}
	}
	return err
}

// getLive reads a Cluster or an Extension from the API server, in the same way as the cache does.
func getLive(ctx context.Context, c client.Reader, kind string, key client.ObjectKey, object client.Object) error {
	raw := &unstructured.Unstructured{}
	raw.SetGroupVersionKind(extensionsapi.SchemeGroupVersion.WithKind(kind))
	if err := c.Get(ctx, key, raw); err != nil {
		return err
	}
	return decode(raw, object)
}

// informerSource makes the cache's informers. The usual ones hold a whole list at once, and fail on one odd object.
type informerSource struct{ seed client.WithWatch }

func (s informerSource) newInformer(source toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
	switch example.(type) {
	case *extensionsapi.Cluster:
		// A Cluster's CloudProfile can take a megabyte.
		source = s.decodeEach("ClusterList", 2, example)
	case *extensionsapi.Extension:
		source = s.decodeEach("ExtensionList", 100, example)
	}
	return toolscache.NewSharedIndexInformer(source, example, resync, indexers)
}

// decodeEach lists in pages and watches, and decodes each object by itself into a copy of empty.
func (s informerSource) decodeEach(kind string, pageSize client.Limit, empty runtime.Object) *toolscache.ListWatch {
	newPage := func() *unstructured.UnstructuredList {
		return &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": extensionsapi.SchemeGroupVersion.String(), "kind": kind}}
	}
	convert := func(raw *unstructured.Unstructured) runtime.Object {
		object := empty.DeepCopyObject().(client.Object)
		_ = decode(raw, object) // the shoot's converge meets the same error, and reports it
		return object
	}
	return &toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			for list := (&metainternal.List{}); ; {
				page := newPage()
				err := s.seed.List(ctx, page, pageSize, client.Continue(list.Continue))
				for _, raw := range page.Items {
					list.Items = append(list.Items, convert(&raw))
				}
				if list.ResourceVersion, list.Continue = page.GetResourceVersion(), page.GetContinue(); err != nil || list.Continue == "" {
					return list, err
				}
			}
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			events, err := s.seed.Watch(ctx, newPage(), &client.ListOptions{Raw: &options})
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
