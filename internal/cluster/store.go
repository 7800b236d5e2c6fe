package cluster

import (
	"maps"
	"reflect"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// Item is a view with the resource version that it was made from.
type Item[T any] struct {
	Key     types.NamespacedName
	Version string
	View    *T
}

// Store is the cache of one resource. The zero value is empty and not synced.
type Store[T any] struct {
	// OnChange is told of each view that differs from the one before; nil stands for no object.
	OnChange func(before, after *T)
	// OnSync is called after each full list, before which changes may have gone unseen.
	OnSync func()

	mu     sync.RWMutex
	items  map[types.NamespacedName]Item[T]
	synced bool
}

// Get returns the view, or nil.
func (t *Store[T]) Get(key types.NamespacedName) *T { return t.Item(key).View }

// Item returns the view with its version, or the zero Item.
func (t *Store[T]) Item(key types.NamespacedName) Item[T] {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.items[key]
}

// All returns every view, in no order.
func (t *Store[T]) All() []*T {
	t.mu.RLock()
	defer t.mu.RUnlock()
	views := make([]*T, 0, len(t.items))
	for _, item := range t.items {
		views = append(views, item.View)
	}
	return views
}

// Synced reports whether the store has ever been filled.
func (t *Store[T]) Synced() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.synced
}

// Put stores an item unless the store has a later one. So the result of a write
// can be put at once, and no reader has to wait for the watch.
func (t *Store[T]) Put(item Item[T]) {
	t.mu.Lock()
	before, known := t.items[item.Key]
	if order, err := resourceversion.CompareResourceVersion(item.Version, before.Version); known && err == nil && order <= 0 {
		t.mu.Unlock()
		return
	}
	if t.items == nil {
		t.items = map[types.NamespacedName]Item[T]{}
	}
	t.items[item.Key] = item
	t.mu.Unlock()
	t.notify(before.View, item.View)
}

// Advance stores the result of a write that was made on the given version, and tells no one.
// It does nothing if the watch has moved the item on, or removed it.
func (t *Store[T]) Advance(from string, item Item[T]) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	before, known := t.items[item.Key]
	if known && before.Version == from {
		t.items[item.Key] = item
	}
	return known && before.Version == from
}

func (t *Store[T]) remove(last Item[T]) {
	t.mu.Lock()
	before := t.items[last.Key]
	delete(t.items, last.Key)
	t.mu.Unlock()
	t.notify(before.View, nil)
}

func (t *Store[T]) replace(items []Item[T]) {
	after := make(map[types.NamespacedName]Item[T], len(items))
	for _, item := range items {
		after[item.Key] = item
	}
	t.mu.Lock()
	before := t.items
	t.items, t.synced = after, true
	gone := slices.DeleteFunc(slices.Collect(maps.Keys(before)), func(key types.NamespacedName) bool { return after[key].View != nil })
	t.mu.Unlock()
	for _, key := range gone {
		t.notify(before[key].View, nil)
	}
	for _, item := range items {
		t.notify(before[item.Key].View, item.View)
	}
	if t.OnSync != nil {
		t.OnSync()
	}
}

func (t *Store[T]) notify(before, after *T) {
	if t.OnChange != nil && !reflect.DeepEqual(before, after) {
		t.OnChange(before, after)
	}
}
