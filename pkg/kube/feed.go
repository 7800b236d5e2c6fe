package kube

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

// Feed lists and watches one resource as views.
type Feed[T any] struct {
	// Name says what is fed, for messages.
	Name string
	// LabelSelector and FieldSelector narrow it.
	LabelSelector, FieldSelector string

	list  func(context.Context, metav1.ListOptions) (*page[T], error)
	watch func(context.Context, metav1.ListOptions) (watch.Interface, error)
}

type page[T any] struct {
	metav1.ListMeta
	rows []Row[T]
}

// carrier takes a row through client-go's reflector, which deals in API objects.
type carrier[T any] struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	view *T
}

func carry[T any](row Row[T]) *carrier[T] {
	return &carrier[T]{ObjectMeta: metav1.ObjectMeta{Namespace: row.Key.Namespace, Name: row.Key.Name, ResourceVersion: row.Version}, view: row.View}
}

func (c *carrier[T]) DeepCopyObject() runtime.Object { return carry(c.row()) }

func (c *carrier[T]) row() Row[T] {
	return Row[T]{Key: types.NamespacedName{Namespace: c.Namespace, Name: c.Name}, Version: c.ResourceVersion, View: c.view}
}

func (f Feed[T]) narrow(options metav1.ListOptions) metav1.ListOptions {
	options.LabelSelector, options.FieldSelector = f.LabelSelector, f.FieldSelector
	return options
}

func (f Feed[T]) all(ctx context.Context) (rows []Row[T], version string, err error) {
	err = Pages(f.narrow(metav1.ListOptions{}), func(options metav1.ListOptions) (*page[T], error) {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		return f.list(ctx, options)
	}, func(p *page[T]) {
		rows, version = append(rows, p.rows...), p.ResourceVersion
	})
	if err != nil {
		return nil, "", fmt.Errorf("list %s: %w", f.Name, err)
	}
	return rows, version, nil
}

// Probe checks that the resource can be listed.
func (f Feed[T]) Probe(ctx context.Context) error {
	if _, err := f.list(ctx, f.narrow(metav1.ListOptions{Limit: 1})); err != nil {
		return fmt.Errorf("list %s: %w", f.Name, err)
	}
	return nil
}

// Load fills the table once.
func (f Feed[T]) Load(ctx context.Context, table *Table[T]) error {
	rows, _, err := f.all(ctx)
	if err == nil {
		table.replace(rows)
	}
	return err
}

// Refresh reads one row again, after a conflict has shown that the watch is behind.
func (f Feed[T]) Refresh(ctx context.Context, table *Table[T], stale Row[T]) error {
	f.FieldSelector = "metadata.name=" + stale.Key.Name
	rows, _, err := f.all(ctx)
	if len(rows) == 1 && table.Advance(stale.Version, rows[0]) {
		table.notify(stale.View, rows[0].View)
	}
	return err
}

// Mirror keeps the table current until ctx ends. It logs failures and tries again.
func (f Feed[T]) Mirror(ctx context.Context, table *Table[T]) {
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			rows, version, err := f.all(ctx)
			list := &metainternal.List{ListMeta: metav1.ListMeta{ResourceVersion: version}}
			for _, row := range rows {
				list.Items = append(list.Items, carry(row))
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return f.watch(ctx, f.narrow(options))
		},
	}
	cache.NewReflectorWithOptions(pagedOnly{source}, &carrier[T]{}, store[T]{table}, cache.ReflectorOptions{
		Name: f.Name, TypeDescription: f.Name,
		// Shorter than client-go's, since a drained node may be waiting for us.
		Backoff: &wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Jitter: 1, Steps: math.MaxInt32, Cap: 5 * time.Second},
	}).RunWithContext(ctx)
}

// pagedOnly turns streamed lists off, so that memory use does not depend on the API server.
type pagedOnly struct{ *cache.ListWatch }

func (pagedOnly) IsWatchListSemanticsUnSupported() bool { return true }

// store is the reflector's side of a Table.
type store[T any] struct{ table *Table[T] }

func (s store[T]) Add(object any) error { return s.Update(object) }

func (s store[T]) Update(object any) error {
	s.table.Put(object.(*carrier[T]).row())
	return nil
}

func (s store[T]) Delete(object any) error {
	s.table.remove(object.(*carrier[T]).row())
	return nil
}

func (s store[T]) Replace(objects []any, _ string) error {
	rows := make([]Row[T], len(objects))
	for i, object := range objects {
		rows[i] = object.(*carrier[T]).row()
	}
	s.table.replace(rows)
	return nil
}

func (store[T]) Resync() error { return nil }
