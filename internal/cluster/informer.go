package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"
)

const (
	listTimeout = time.Minute
	// watchLife is the least time after which the API server is asked to end a watch.
	// One that outlives its time by watchGrace is half-open: nothing will come of it.
	watchLife, watchGrace = 5 * time.Minute, 30 * time.Second
	// forbiddenRetry is how often an optional resource is asked for again.
	forbiddenRetry = 10 * time.Minute
)

// Informer lists and watches one resource as views.
type Informer[T any] struct {
	// Name says what is listed, for messages.
	Name string
	// LabelSelector and FieldSelector narrow it.
	LabelSelector, FieldSelector string
	// Optional makes Run do without the resource while access to it is forbidden.
	// After any other failure its store is stale, but no one has to wait for it to be filled.
	Optional bool

	PageSize int64
	list     func(context.Context, metav1.ListOptions) (*page[T], error)
	// watch opens a watch, which lasts until ctx ends.
	watch func(context.Context, metav1.ListOptions) (events[T], error)
}

type page[T any] struct {
	metav1.ListMeta
	items []Item[T]
}

// events returns a watch's next event, or io.EOF at its regular end.
type events[T any] func() (watch.EventType, Item[T], error)

func (f Informer[T]) narrow(options metav1.ListOptions) metav1.ListOptions {
	options.LabelSelector, options.FieldSelector = f.LabelSelector, f.FieldSelector
	return options
}

func (f Informer[T]) all(ctx context.Context) (items []Item[T], version string, err error) {
	err = Pages(f.narrow(metav1.ListOptions{Limit: f.PageSize}), func(options metav1.ListOptions) (*page[T], error) {
		ctx, cancel := context.WithTimeout(ctx, listTimeout)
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
	_, err := f.Any(ctx)
	return err
}

// Any reports whether there is any object to list.
func (f Informer[T]) Any(ctx context.Context) (bool, error) {
	p, err := f.list(ctx, f.narrow(metav1.ListOptions{Limit: 1}))
	if err != nil {
		return false, fmt.Errorf("list %s: %w", f.Name, err)
	}
	return len(p.items) > 0, nil
}

// Load fills the store once.
func (f Informer[T]) Load(ctx context.Context, store *Store[T]) error {
	items, _, err := f.all(ctx)
	if err == nil {
		store.replace(items, nil)
	}
	return err
}

// Refresh reads one item again, after a conflict has shown that the watch is behind.
func (f Informer[T]) Refresh(ctx context.Context, store *Store[T], stale Item[T]) error {
	f.FieldSelector = "metadata.name=" + stale.Key.Name
	items, _, err := f.all(ctx)
	if len(items) == 1 && store.Advance(stale.Version, items[0]) {
		store.notify(stale.View, store.Get(stale.Key))
	}
	return err
}

// Run keeps the store current until ctx ends. It logs failures and tries again. It is not
// client-go's reflector, which neither tells when its store is stale nor leaves a silent watch.
func (f Informer[T]) Run(ctx context.Context, store *Store[T]) {
	// Shorter than client-go's, since a drained node may be waiting for us.
	first := wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Jitter: 1, Steps: math.MaxInt32, Cap: 5 * time.Second}
	logger := klog.FromContext(ctx).WithValues("resource", f.Name)
	for backoff := first; ctx.Err() == nil; {
		began := time.Now()
		err := f.listAndWatch(ctx, store)
		if time.Since(began) > time.Minute {
			backoff = first
		}
		delay := backoff.Step()
		switch store.stale.Store(&err); {
		case ctx.Err() != nil:
		case f.Optional && apierrors.IsForbidden(err):
			logger.Info("Doing without a resource that may not be read", "cause", err.Error())
			store.replace(nil, nil)
			delay = forbiddenRetry
		case apierrors.IsResourceExpired(err), apierrors.IsGone(err), errors.Is(err, errBehind):
			logger.V(1).Info("Listing anew", "cause", err.Error())
		default:
			logger.Error(err, "Cannot refresh a cache; no write or restart begins meanwhile")
			if f.Optional && !store.Synced() {
				store.replace(nil, err)
			}
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
}

// listAndWatch returns why it takes a new list to keep the store current.
func (f Informer[T]) listAndWatch(ctx context.Context, store *Store[T]) error {
	ctx, relist := context.WithCancelCause(ctx)
	defer relist(nil)
	store.relist.Store(&relist)
	items, version, err := f.all(ctx)
	if err != nil {
		return err
	}
	store.replace(items, nil)
	for err == nil {
		version, err = f.follow(ctx, store, version)
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return fmt.Errorf("watch %s: %w", f.Name, err)
}

// follow applies the events of one watch, and returns the version from which the next goes on.
func (f Informer[T]) follow(ctx context.Context, store *Store[T], version string) (string, error) {
	began, life := time.Now(), watchLife+rand.N(watchLife)
	ctx, cancel := context.WithTimeout(ctx, life+watchGrace)
	defer cancel()
	next, err := f.watch(ctx, f.narrow(metav1.ListOptions{ResourceVersion: version, AllowWatchBookmarks: true, TimeoutSeconds: new(int64(life.Seconds()))}))
	if err != nil {
		return "", err
	}
	for {
		kind, item, err := next()
		switch {
		case ctx.Err() != nil:
			return "", ctx.Err()
		// A watch that ends at once would do so again, without a pause.
		case errors.Is(err, io.EOF) && time.Since(began) > time.Second:
			return version, nil
		case err != nil:
			return "", err
		case kind == watch.Deleted:
			store.remove(item)
		case kind != watch.Bookmark:
			store.Put(item)
		}
		version = item.Version
		store.heard.Store(new(time.Now()))
	}
}
