package cluster

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// Item is a view with the resource version that it was made from.
type Item[T any] struct {
	Key     types.NamespacedName
	Version string
	View    *T
}

// follows reports whether the item is later than the other, which may be the zero Item.
func (i Item[T]) follows(other Item[T]) bool {
	order, err := resourceversion.CompareResourceVersion(i.Version, other.Version)
	return order > 0 || err != nil && i.Version != other.Version
}

// Store is the cache of one resource. The zero value is empty and not synced.
type Store[T any] struct {
	// OnChange is told of each view that differs from the one before; nil stands for no object.
	OnChange func(before, after *T)
	// OnSync is called after each full list, before which changes may have gone unseen.
	OnSync func()
	// Link, if set, fills in what a view takes from other objects. It returns a
	// changed copy, or the view itself, and must not use this store. See Relink.
	Link func(*T) *T

	mu     sync.RWMutex
	items  map[types.NamespacedName]Item[T]
	synced bool
	// stale is why the informer cannot refresh the store, and relist makes it begin anew.
	stale  atomic.Pointer[error]
	relist atomic.Pointer[context.CancelCauseFunc]
	// heard is when the store was last known to be current.
	heard      atomic.Pointer[time.Time]
	confirming sync.Mutex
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

// Keys returns every key, in no order.
func (t *Store[T]) Keys() []types.NamespacedName {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Keys(t.items))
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
	if known && !item.follows(before) {
		t.mu.Unlock()
		return
	}
	if t.items == nil {
		t.items = map[types.NamespacedName]Item[T]{}
	}
	item = t.linked(item)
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
		t.items[item.Key] = t.linked(item)
	}
	return known && before.Version == from
}

func (t *Store[T]) linked(item Item[T]) Item[T] {
	if t.Link != nil {
		item.View = t.Link(item.View)
	}
	return item
}

// Relink applies Link to every view again, after a change to the objects that it reads.
func (t *Store[T]) Relink() {
	changed := map[*T]*T{}
	t.mu.Lock()
	for key, before := range t.items {
		if after := t.linked(before); after.View != before.View {
			t.items[key], changed[before.View] = after, after.View
		}
	}
	t.mu.Unlock()
	for before, after := range changed {
		t.notify(before, after)
	}
}

func (t *Store[T]) remove(last Item[T]) {
	t.mu.Lock()
	before := t.items[last.Key]
	delete(t.items, last.Key)
	t.mu.Unlock()
	t.notify(before.View, nil)
}

func (t *Store[T]) replace(items []Item[T], stale error) {
	after := make(map[types.NamespacedName]Item[T], len(items))
	t.mu.Lock()
	for i, item := range items {
		items[i] = t.linked(item)
		after[item.Key] = items[i]
	}
	before := t.items
	t.items, t.synced = after, true
	t.stale.Store(&stale)
	t.heard.Store(new(time.Now()))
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

func (t *Store[T]) size() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.items)
}

func (t *Store[T]) notify(before, after *T) {
	if t.OnChange != nil && !reflect.DeepEqual(before, after) {
		t.OnChange(before, after)
	}
}
