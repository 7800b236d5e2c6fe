package extension

import (
	"context"
	"errors"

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
	cache  client.Reader
	config Config
	locks  keymutex.KeyMutex
}

// outcome is where a shoot is after a converge.
type outcome struct {
	phase phase
	// restarting holds the Machines that still need the controller.
	restarting []string
	// mistake is one in the Shoot, for which the controller was deployed as a dry run.
	mistake error
}

// exclusively calls do with the latest version of an Extension, while nothing else works on
// its namespace. It does nothing for one that is gone, even if a successor has its name.
func (c *converger) exclusively(ctx context.Context, seen *extensionsapi.Extension, do func(*extensionsapi.Extension) error) error {
	c.locks.LockKey(seen.Namespace)
	defer func() { _ = c.locks.UnlockKey(seen.Namespace) }()
	ex := &extensionsapi.Extension{}
	if err := getLive(ctx, c.client, extensionsapi.ExtensionResource, client.ObjectKeyFromObject(seen), ex); err != nil || ex.UID != seen.UID {
		return client.IgnoreNotFound(err)
	}
	return do(ex)
}

// converge brings the pause, the saved state and the ManagedResources in line
// with the shoot. It never waits: while a restart is under way the controller
// stays, whatever else is asked for, and a later call takes it away.
func (c *converger) converge(ctx context.Context, ex *extensionsapi.Extension) (outcome, error) {
	cluster, err := c.getCluster(ctx, ex.Namespace)
	if err != nil {
		return outcome{}, err
	}
	s := outcome{phase: phaseOf(cluster)}
	if operationOf(ex) == gardencore.LastOperationTypeMigrate || extensionscontroller.IsMigrated(ex) {
		s.phase = migrating
	}
	deploy := func(running bool) error {
		var values Values
		values, s.mistake = c.config.seedValues(cluster, running)
		return c.deploy(ctx, ex.Namespace, values)
	}

	var wanted bool
	wanted, s.restarting, err = c.prepare(ctx, ex, cluster, s.phase)
	switch needed := len(s.restarting) > 0; {
	case err != nil:
		// A restart may be under way, so a controller that is there stays. The caps must reach it all the same.
		if deployed, _ := isDeployed(ctx, c.client, ex.Namespace); deployed {
			err = errors.Join(err, deploy(s.phase != asleep || !cluster.Shoot.Status.IsHibernated))
		}
	case wanted || needed:
		err = deploy(needed || s.phase != asleep)
	case s.phase.leaving():
		err = c.abandon(ctx, ex.Namespace)
	default:
		err = c.remove(ctx, ex.Namespace)
	}
	return s, err
}

// prepare sets the hold, the pause and the saved state. It returns whether the
// shoot asks for the controller, and the Machines whose restarts need it anyway.
func (c *converger) prepare(ctx context.Context, ex *extensionsapi.Extension, cluster *extensionscontroller.Cluster, now phase) (wanted bool, restarting []string, err error) {
	if !now.leaving() && ex.DeletionTimestamp == nil {
		if wanted, err = c.optedIn(ctx, cluster); err != nil {
			return false, nil, err
		}
	}
	// The hold is there before a restart can begin. A deletion loses it before anything else can fail.
	if wanted || now == deleting {
		if err := c.setHold(ctx, ex.Namespace, wanted); err != nil {
			return false, nil, err
		}
	}
	current, restarting, err := c.syncPause(ctx, ex.Namespace, wanted, now)
	if err != nil {
		return false, nil, err
	}
	// The state goes first, since gardenlet saves it as soon as the hold is gone.
	if err = c.saveState(ctx, ex, current); err == nil && !wanted && now != deleting {
		err = c.setHold(ctx, ex.Namespace, len(restarting) > 0)
	}
	return wanted, restarting, err
}

func operationOf(ex *extensionsapi.Extension) gardencore.LastOperationType {
	return helper.ComputeOperationType(ex.ObjectMeta, ex.Status.LastOperation)
}
