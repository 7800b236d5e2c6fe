package cluster

import (
	"context"
	"io"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// typedPageSize is small because client-go holds a page three times over, and MCM copies
// a pool's annotations, up to 256 KiB with a large replacement, to each of its Nodes.
const typedPageSize = 25

// List is a list of API objects.
type List interface {
	metav1.ListInterface
	runtime.Object
}

// Lister is the part of a typed client that an informer needs.
type Lister[L List] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Typed lists and watches a built-in resource.
func Typed[L List, O metav1.Object, T any](name string, lister Lister[L], viewOf func(O) *T) Informer[T] {
	item := func(object O) Item[T] {
		key := types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
		return Item[T]{Key: key, Version: object.GetResourceVersion(), View: viewOf(object)}
	}
	return Informer[T]{
		Name: name, PageSize: typedPageSize,
		list: func(ctx context.Context, options metav1.ListOptions) (*page[T], error) {
			list, err := lister.List(ctx, options)
			if err != nil {
				return nil, err
			}
			p := &page[T]{ListMeta: metav1.ListMeta{ResourceVersion: list.GetResourceVersion(), Continue: list.GetContinue()}}
			return p, meta.EachListItem(list, func(object runtime.Object) error {
				p.items = append(p.items, item(object.(O)))
				return nil
			})
		},
		watch: func(ctx context.Context, options metav1.ListOptions) (events[T], error) {
			watcher, err := lister.Watch(ctx, options)
			if err != nil {
				return nil, err
			}
			context.AfterFunc(ctx, watcher.Stop)
			return func() (watch.EventType, Item[T], error) {
				event, open := <-watcher.ResultChan()
				if !open {
					return "", Item[T]{}, io.EOF
				}
				if object, ok := event.Object.(O); ok {
					return event.Type, item(object), nil
				}
				return "", Item[T]{}, apierrors.FromObject(event.Object)
			}, nil
		},
	}
}
