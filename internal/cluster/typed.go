package cluster

import (
	"context"
	"io"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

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
		Name: name,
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
		watch: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			events, err := lister.Watch(ctx, options)
			if err != nil {
				return nil, err
			}
			return watch.NewStreamWatcher(viewDecoder[O, T]{events, item}, streamErrors), nil
		},
	}
}

// viewDecoder turns a watch of objects into one of items. Unlike watch.Filter it leaks no goroutine when stopped.
type viewDecoder[O, T any] struct {
	events watch.Interface
	item   func(O) Item[T]
}

func (d viewDecoder[O, T]) Decode() (watch.EventType, runtime.Object, error) {
	event, open := <-d.events.ResultChan()
	if !open {
		return "", nil, io.EOF
	}
	if object, ok := event.Object.(O); ok {
		return event.Type, carry(d.item(object)), nil
	}
	return event.Type, event.Object, nil
}

func (d viewDecoder[O, T]) Close() { d.events.Stop() }
