package extension

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// syncPause sets or lifts our pause, and returns the ledger and the Machines that
// are in a restart or a wipe and will live on. The pause and the restarts are one object,
// so once it is paused and lists none, none can begin.
func (c *converger) syncPause(ctx context.Context, namespace string, wanted bool, now phase) (*ledger.Ledger, []string, error) {
	store := ledger.Store{Client: c.client, Namespace: namespace}
	if wanted && now == resting {
		// The controller runs anyway, so its restarts do not matter here.
		current, err := store.Update(ctx, func(l *ledger.Ledger) error {
			delete(l.Pauses, Holder)
			return nil
		})
		return current, nil, err
	}
	deployed, err := isDeployed(ctx, c.client, namespace)
	machines := machineAPIList("Machine")
	if err := errors.Join(err, c.client.List(ctx, machines, client.InNamespace(namespace))); err != nil {
		return nil, nil, err
	}
	var restarting []string
	current, err := store.Update(ctx, func(l *ledger.Ledger) error {
		restarting = nil
		for _, machine := range machines.Items {
			// A migration brings back the Machines' records, but not the ledger's restarts.
			_, listed := l.Restarts[machine.Name]
			_, wiping := l.Wipes[machine.Name]
			if machine.DeletionTimestamp == nil && (listed || wiping || machine.Labels[record.StateLabel] == string(record.Restarting)) {
				restarting = append(restarting, machine.Name)
			}
		}
		// A shoot that never opted in gets no ledger.
		if wanted || deployed || len(restarting)+len(l.Restarts) > 0 {
			l.Pause(Holder, time.Now())
		}
		if now == asleep {
			// Hibernation deletes every Machine. Left here, the woken controller would take that for a bad restart.
			maps.DeleteFunc(l.Restarts, func(name string, _ ledger.Entry) bool { return !slices.Contains(restarting, name) })
		}
		return nil
	})
	return current, restarting, err
}
