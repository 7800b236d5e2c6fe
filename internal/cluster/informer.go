package cluster

import (
	"context"
	"fmt"
	"math"
	"time"

	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// Informer lists and watches one resource as views.
type Informer[T any] struct {
	// Name says what is listed, for messages.
	Name string
	// LabelSelector and FieldSelector narrow it.
	LabelSelector, FieldSelector string

	list  func(context.Context, metav1.ListOptions) (*page[T], error)
	watch func(context.Context, metav1.ListOptions) (watch.Interface, error)
}

type page[T any] struct {
	metav1.ListMeta
	items []Item[T]
}

// carrier takes an item through client-go's reflector, which deals in API objects.
type carrier[T any] struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	view *T
}

func carry[T any](item Item[T]) *carrier[T] {
	return &carrier[T]{ObjectMeta: metav1.ObjectMeta{Namespace: item.Key.Namespace, Name: item.Key.Name, ResourceVersion: item.Version}, view: item.View}
}

func (c *carrier[T]) DeepCopyObject() runtime.Object { return carry(c.item()) }

func (c *carrier[T]) item() Item[T] {
	return Item[T]{Key: types.NamespacedName{Namespace: c.Namespace, Name: c.Name}, Version: c.ResourceVersion, View: c.view}
}

func (f Informer[T]) narrow(options metav1.ListOptions) metav1.ListOptions {
	options.LabelSelector, options.FieldSelector = f.LabelSelector, f.FieldSelector
	return options
}

func (f Informer[T]) all(ctx context.Context) (items []Item[T], version string, err error) {
	err = Pages(f.narrow(metav1.ListOptions{}), func(options metav1.ListOptions) (*page[T], error) {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		return f.list(ctx, options)
	}, func(p *page[T]) {
		items, version = append(items, p.items...), p.ResourceVersion
	})
	if err != nil {
		return nil, "", fmt.Errorf("list %s: %w", f.Name, err)
	}
	return items, version, nil
}

// Probe checks that the resource can be listed.
func (f Informer[T]) Probe(ctx context.Context) error {
	if _, err := f.list(ctx, f.narrow(metav1.ListOptions{Limit: 1})); err != nil {
		return fmt.Errorf("list %s: %w", f.Name, err)
	}
	return nil
}

// Load fills the store once.
func (f Informer[T]) Load(ctx context.Context, store *Store[T]) error {
	items, _, err := f.all(ctx)
	if err == nil {
		store.replace(items)
	}
	return err
}

// Refresh reads one item again, after a conflict has shown that the watch is behind.
func (f Informer[T]) Refresh(ctx context.Context, store *Store[T], stale Item[T]) error {
	f.FieldSelector = "metadata.name=" + stale.Key.Name
	items, _, err := f.all(ctx)
	if len(items) == 1 && store.Advance(stale.Version, items[0]) {
		store.notify(stale.View, items[0].View)
	}
	return err
}

// Run keeps the store current until ctx ends. It logs failures and tries again.
func (f Informer[T]) Run(ctx context.Context, store *Store[T]) {
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			items, version, err := f.all(ctx)
			list := &metainternal.List{ListMeta: metav1.ListMeta{ResourceVersion: version}}
			for _, item := range items {
				list.Items = append(list.Items, carry(item))
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return f.watch(ctx, f.narrow(options))
		},
	}
	cache.NewReflectorWithOptions(pagedOnly{source}, &carrier[T]{}, reflectorStore[T]{store}, cache.ReflectorOptions{
		Name: f.Name, TypeDescription: f.Name,
		// Shorter than client-go's, since a drained node may be waiting for us.
		Backoff: &wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Jitter: 1, Steps: math.MaxInt32, Cap: 5 * time.Second},
	}).RunWithContext(ctx)
}

// pagedOnly turns streamed lists off, so that memory use does not depend on the API server.
type pagedOnly struct{ *cache.ListWatch }

func (pagedOnly) IsWatchListSemanticsUnSupported() bool { return true }

// reflectorStore is the reflector's side of a Store.
type reflectorStore[T any] struct{ store *Store[T] }

func (s reflectorStore[T]) Add(object any) error { return s.Update(object) }

func (s reflectorStore[T]) Update(object any) error {
	s.store.Put(object.(*carrier[T]).item())
	return nil
}

func (s reflectorStore[T]) Delete(object any) error {
	s.store.remove(object.(*carrier[T]).item())
	return nil
}

func (s reflectorStore[T]) Replace(objects []any, _ string) error {
	items := make([]Item[T], len(objects))
	for i, object := range objects {
		items[i] = object.(*carrier[T]).item()
	}
	s.store.replace(items)
	return nil
}

func (reflectorStore[T]) Resync() error { return nil }
