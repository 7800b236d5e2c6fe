package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// These tests take minutes, so they run on synctest's clock. test/e2e has those with an API server.

// halfOpen lists with the given function, and its watches deliver nothing, not even their end.
func halfOpen(list func() error) Informer[string] {
	return Informer[string]{
		list: func(context.Context, metav1.ListOptions) (*page[string], error) { return &page[string]{}, list() },
		watch: func(ctx context.Context, _ metav1.ListOptions) (events[string], error) {
			return func() (watch.EventType, Item[string], error) {
				<-ctx.Done()
				return "", Item[string]{}, ctx.Err()
			}, nil
		},
	}
}

func TestWatchThatOutlivesItsTimeIsLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lists := make(chan struct{}, 10)
		go halfOpen(func() error { lists <- struct{}{}; return nil }).Run(t.Context(), &Store[string]{})
		time.Sleep(watchLife)
		if len(lists) != 1 {
			t.Errorf("a quiet watch cost %d lists", len(lists))
		}
		time.Sleep(watchLife + watchGrace + time.Second)
		if len(lists) != 2 {
			t.Errorf("got %d lists, want a second one", len(lists))
		}
	})
}

func TestLargeStoreIsConfirmedByOneItem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var selectors []string
		store, latest := &Store[string]{}, "1"
		informer := Informer[string]{list: func(_ context.Context, options metav1.ListOptions) (*page[string], error) {
			selectors = append(selectors, options.FieldSelector)
			return &page[string]{items: []Item[string]{{Key: types.NamespacedName{Name: "7"}, Version: latest}}}, nil
		}}
		var items []Item[string]
		for i := range fewItems + 1 {
			items = append(items, Item[string]{Key: types.NamespacedName{Name: fmt.Sprint(i)}, Version: "1", View: new("")})
		}
		store.replace(items, nil)
		if err := informer.ConfirmOne(t.Context(), store, "7"); err != nil || len(selectors) > 0 {
			t.Errorf("just after a list: got %v and the requests %q", err, selectors)
		}
		time.Sleep(trustManyFor)
		if err := informer.ConfirmOne(t.Context(), store, "7"); err != nil || !slices.Equal(selectors, []string{"metadata.name=7"}) {
			t.Errorf("after a silence: got %v and the requests %q", err, selectors)
		}
		if latest = "2"; !errors.Is(informer.ConfirmOne(t.Context(), store, "7"), errBehind) {
			t.Error("a missed change went unnoticed")
		}
	})
}

func TestOnlyAForbiddenOptionalResourceIsDoneWithout(t *testing.T) {
	forbidden := apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no role"))
	for _, c := range []struct {
		name              string
		optional, current bool
		err               error
	}{
		{"optional and forbidden", true, true, forbidden},
		{"optional and failing", true, false, errors.New("timeout")},
		{"required and forbidden", false, false, forbidden},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				lists, store := make(chan struct{}, 100), &Store[string]{}
				informer := halfOpen(func() error { lists <- struct{}{}; return c.err })
				informer.Optional = c.optional
				go informer.Run(t.Context(), store)
				time.Sleep(5 * time.Minute)
				if store.Synced() != c.optional || (store.Stale() == nil) != c.current || (len(lists) == 1) != c.current {
					t.Errorf("synced %t and stale %v after %d lists", store.Synced(), store.Stale(), len(lists))
				}
			})
		})
	}
}
