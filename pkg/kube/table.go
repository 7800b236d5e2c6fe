package kube

import (
	"maps"
	"reflect"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// Row is a view with the resource version that it was made from.
type Row[T any] struct {
	Key     types.NamespacedName
	Version string
	View    *T
}

// Table is the mirror of one resource. The zero value is empty and not synced.
type Table[T any] struct {
	// OnChange is told of each view that differs from the one before; nil stands for no object.
	OnChange func(before, after *T)
	// OnSync is called after each full list, before which changes may have gone unseen.
	OnSync func()

	mu     sync.RWMutex
	rows   map[types.NamespacedName]Row[T]
	synced bool
}

// Get returns the view, or nil.
func (t *Table[T]) Get(key types.NamespacedName) *T { return t.Row(key).View }

// Row returns the view with its version, or the zero Row.
func (t *Table[T]) Row(key types.NamespacedName) Row[T] {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.rows[key]
}

// All returns every view, in no order.
func (t *Table[T]) All() []*T {
	t.mu.RLock()
	defer t.mu.RUnlock()
	views := make([]*T, 0, len(t.rows))
	for _, row := range t.rows {
		views = append(views, row.View)
	}
	return views
}

// Synced reports whether the table has ever been filled.
func (t *Table[T]) Synced() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.synced
}

// Put stores a row unless the table has a later one. So the result of a write
// can be put at once, and no reader has to wait for the watch.
func (t *Table[T]) Put(row Row[T]) {
	t.mu.Lock()
	before, known := t.rows[row.Key]
	if order, err := resourceversion.CompareResourceVersion(row.Version, before.Version); known && err == nil && order <= 0 {
		t.mu.Unlock()
		return
	}
	if t.rows == nil {
		t.rows = map[types.NamespacedName]Row[T]{}
	}
	t.rows[row.Key] = row
	t.mu.Unlock()
	t.notify(before.View, row.View)
}

// Advance stores the result of a write that was made on the given version, and tells no one.
// It does nothing if the watch has moved the row on, or removed it.
func (t *Table[T]) Advance(from string, row Row[T]) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	before, known := t.rows[row.Key]
	if known && before.Version == from {
		t.rows[row.Key] = row
	}
	return known && before.Version == from
}

func (t *Table[T]) remove(last Row[T]) {
	t.mu.Lock()
	before := t.rows[last.Key]
	delete(t.rows, last.Key)
	t.mu.Unlock()
	t.notify(before.View, nil)
}

func (t *Table[T]) replace(rows []Row[T]) {
	after := make(map[types.NamespacedName]Row[T], len(rows))
	for _, row := range rows {
		after[row.Key] = row
	}
	t.mu.Lock()
	before := t.rows
	t.rows, t.synced = after, true
	gone := slices.DeleteFunc(slices.Collect(maps.Keys(before)), func(key types.NamespacedName) bool { return after[key].View != nil })
	t.mu.Unlock()
	for _, key := range gone {
		t.notify(before[key].View, nil)
	}
	for _, row := range rows {
		t.notify(before[row.Key].View, row.View)
	}
	if t.OnSync != nil {
		t.OnSync()
	}
}

func (t *Table[T]) notify(before, after *T) {
	if t.OnChange != nil && !reflect.DeepEqual(before, after) {
		t.OnChange(before, after)
	}
}
