package extension

import (
	"context"

	extensionscontroller "github.com/gardener/gardener/extensions/pkg/controller"
	"github.com/gardener/gardener/pkg/api/core/v1beta1/helper"
	gardencore "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	extensionsapi "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	"k8s.io/utils/keymutex"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// converger is the one writer of what the extension keeps in a shoot's namespace.
type converger struct {
	// client is not cached: whether the controller may go must never be decided on old news.
	client client.Client
	config Config
	locks  keymutex.KeyMutex
}

// standing is where a shoot is after a converge.
type standing struct {
	phase phase
	// restarting holds the Machines that still need the controller.
	restarting []string
}

// exclusively calls do with the latest version of an Extension, while nothing else works on
// its namespace. It does nothing for one that is gone, even if a successor has its name.
func (c *converger) exclusively(ctx context.Context, seen *extensionsapi.Extension, do func(*extensionsapi.Extension) error) error {
	c.locks.LockKey(seen.Namespace)
	defer func() { _ = c.locks.UnlockKey(seen.Namespace) }()
	ex := &extensionsapi.Extension{}
	if err := c.client.Get(ctx, client.ObjectKeyFromObject(seen), ex); err != nil || ex.UID != seen.UID {
		return client.IgnoreNotFound(err)
	}
	return do(ex)
}

// converge brings the pause, the saved state and the ManagedResources in line
// with the shoot. It never waits: while a restart is under way the controller
// stays, whatever else is asked for, and a later call takes it away.
func (c *converger) converge(ctx context.Context, ex *extensionsapi.Extension) (standing, error) {
	cluster, err := getCluster(ctx, c.client, ex.Namespace)
	if err != nil {
		return standing{}, err
	}
	s := standing{phase: phaseOf(cluster)}
	if operationOf(ex) == gardencore.LastOperationTypeMigrate || extensionscontroller.IsMigrated(ex) {
		s.phase = migrating
	}
	leaving := s.phase == migrating || s.phase == deleting

	wanted := false
	if !leaving && ex.DeletionTimestamp == nil {
		if wanted, err = c.optedIn(ctx, cluster); err != nil {
			return s, err
		}
	}
	// The hold is there before a restart can begin. A deletion loses it before anything else can fail.
	if wanted || s.phase == deleting {
		if err := c.setHold(ctx, ex.Namespace, wanted); err != nil {
			return s, err
		}
	}
	book, restarting, err := c.steer(ctx, ex.Namespace, wanted, s.phase)
	if err != nil {
		return s, err
	}
	s.restarting = restarting
	needed := len(restarting) > 0

	// The state goes first, since gardenlet saves it as soon as the hold is gone.
	if err := c.saveState(ctx, ex, book); err != nil {
		return s, err
	}
	if !wanted && s.phase != deleting {
		if err := c.setHold(ctx, ex.Namespace, needed); err != nil {
			return s, err
		}
	}
	switch {
	case wanted || needed:
		return s, c.deploy(ctx, ex.Namespace, c.config.seedValues(cluster, needed || s.phase != asleep))
	case leaving:
		return s, c.abandon(ctx, ex.Namespace)
	}
	return s, c.remove(ctx, ex.Namespace)
}

func operationOf(ex *extensionsapi.Extension) gardencore.LastOperationType {
	return helper.ComputeOperationType(ex.ObjectMeta, ex.Status.LastOperation)
}
