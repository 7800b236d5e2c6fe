package extension

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

var restartingLabel = map[string]string{record.StateLabel: string(record.Restarting)}

// syncPause sets or lifts our pause, and returns the ledger and the Machines that
// are in a restart and will live on. The pause and the restarts are one object,
// so once it is paused and lists none, none can begin.
func (c *converger) syncPause(ctx context.Context, namespace string, wanted bool, now phase) (*ledger.Ledger, []string, error) {
	deployed, err := isDeployed(ctx, c.client, namespace)
	if err != nil {
		return nil, nil, err
	}
	// A migration brings back the Machines' records, but not the ledger's restarts.
	labelled := machineAPIList("Machine")
	if err := c.client.List(ctx, labelled, client.InNamespace(namespace), client.MatchingLabels(restartingLabel)); err != nil {
		return nil, nil, fmt.Errorf("list Machines: %w", err)
	}

	store := ledger.Store{Client: c.client, Namespace: namespace}
	current, err := store.Update(ctx, func(l *ledger.Ledger) error {
		switch {
		case wanted && now == resting:
			delete(l.Pauses, Holder)
		case wanted || deployed || len(labelled.Items)+len(l.Restarts) > 0:
			// A shoot that never opted in gets no ledger.
			l.Pause(Holder, time.Now())
		}
		return nil
	})
	if err != nil {
		return nil, nil, err
	}

	names := slices.AppendSeq(slices.Collect(maps.Keys(current.Restarts)), maps.Keys(current.Wipes))
	for _, machine := range labelled.Items {
		names = append(names, machine.Name)
	}
	slices.Sort(names)
	living, deleted, err := c.splitByDeletion(ctx, namespace, slices.Compact(names))
	if err != nil || now != asleep || len(deleted) == 0 {
		return current, living, err
	}
	// Hibernation deletes every Machine. Left here, the woken controller would take that for a bad restart.
	current, err = store.Update(ctx, func(l *ledger.Ledger) error {
		maps.DeleteFunc(l.Restarts, func(name string, _ ledger.Entry) bool { return slices.Contains(deleted, name) })
		return nil
	})
	return current, living, err
}

// splitByDeletion tells the Machines that live on from those that are gone or going, whose VMs need no start.
func (c *converger) splitByDeletion(ctx context.Context, namespace string, names []string) (living, deleted []string, err error) {
	for _, name := range names {
		machine := machineAPIObject("Machine")
		switch err := c.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, machine); {
		case apierrors.IsNotFound(err) || machine.DeletionTimestamp != nil:
			deleted = append(deleted, name)
		case err != nil:
			return nil, nil, fmt.Errorf("read Machine %s: %w", name, err)
		default:
			living = append(living, name)
		}
	}
	return living, deleted, nil
}
