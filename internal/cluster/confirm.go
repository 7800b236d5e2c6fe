package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/utils/ptr"
)

const (
	// trustFor is how long a list or an event shows that a store is current.
	trustFor = time.Second
	// A store of more than fewItems is asked about one item at a time. It is trusted for
	// longer, so that a busy controller, whose own writes come back as events, never asks.
	fewItems, trustManyFor = 100, 10 * time.Second
	confirmTimeout         = 10 * time.Second
)

var errBehind = errors.New("the watch has missed a change")

// Stale returns why the store is not being refreshed, or nil. It sends no request.
func (t *Store[T]) Stale() error { return ptr.Deref(t.stale.Load(), nil) }

func (t *Store[T]) heardSince(since time.Time) bool {
	return ptr.Deref(t.heard.Load(), time.Time{}).After(since)
}

// Confirm fails unless the store is current. A half-open watch looks just like a quiet one,
// so after a silence it compares the store with a list. Call it before an irreversible step.
func (f Informer[T]) Confirm(ctx context.Context, store *Store[T]) error {
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	since := time.Now().Add(-trustFor)
	store.confirming.Lock() // so that callers who come together share one list
	defer store.confirming.Unlock()
	if err := store.Stale(); err != nil || store.heardSince(since) {
		return err
	}
	began := time.Now()
	err := f.compare(ctx, store, store.size())
	if err == nil {
		store.heard.Store(&began)
	}
	return err
}

// ConfirmOne is Confirm for one object of a resource that may have too many to list.
func (f Informer[T]) ConfirmOne(ctx context.Context, store *Store[T], name string) error {
	if store.size() <= fewItems {
		return f.Confirm(ctx, store)
	}
	if err := store.Stale(); err != nil || store.heardSince(time.Now().Add(-trustManyFor)) {
		return err
	}
	f.FieldSelector = "metadata.name=" + name
	return f.compare(ctx, store, 1)
}

// compare has the store listed anew if the API server has later items, or not as many as expected.
func (f Informer[T]) compare(ctx context.Context, store *Store[T], expected int) error {
	items, _, err := f.all(ctx)
	if err != nil || len(items) == expected && !slices.ContainsFunc(items, func(item Item[T]) bool { return item.follows(store.Item(item.Key)) }) {
		return err
	}
	if relist := store.relist.Load(); relist != nil {
		(*relist)(errBehind)
	}
	return fmt.Errorf("watch %s: %w", f.Name, errBehind)
}
