package extension

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	gardencore "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	extensionsapi "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	resourcesapi "github.com/gardener/gardener/pkg/apis/resources/v1alpha1"
	"github.com/gardener/gardener/pkg/utils/kubernetes/health"
	"github.com/gardener/gardener/pkg/utils/managedresources"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/extension"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/install/deploytest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

var gardenletsOrigin = client.MatchingLabels{managedresources.LabelKeyOrigin: managedresources.LabelValueGardener}

// deleteGardenletsResources and gardenletsResourcesAreGone are the two steps
// that come before all else in a migration, and before the Extension in a deletion.
func (s *shoot) deleteGardenletsResources() error {
	return s.seed.DeleteAllOf(s.T.Context(), &resourcesapi.ManagedResource{}, client.InNamespace(s.Namespace), gardenletsOrigin)
}

func (s *shoot) gardenletsResourcesAreGone() error {
	var list resourcesapi.ManagedResourceList
	if err := s.seed.List(s.T.Context(), &list, client.InNamespace(s.Namespace), gardenletsOrigin); err != nil || len(list.Items) == 0 {
		return err
	}
	return fmt.Errorf("gardenlet waits for ManagedResource %s", list.Items[0].Name)
}

// move ends a migration and restores the shoot with that state. The new seed is the emptied namespace and a new extension process.
func (s *shoot) move(state *runtime.RawExtension) {
	s.T.Helper()
	ctx, flow := s.T.Context(), s.gardenlet()
	s.Must(flow.WaitMigrateBeforeKubeAPIServer(ctx))
	s.Must(errors.Join(s.controllerIsGone(), s.noResourceIsLeft(), s.read(s.Target.Client, shootRights())))
	s.Must(flow.DestroyBeforeKubeAPIServer(ctx))
	s.Must(flow.WaitCleanupBeforeKubeAPIServer(ctx))
	s.Must(s.seed.Delete(ctx, &corev1.ConfigMap{ObjectMeta: s.Named(ledger.Name)}))

	s.startExtension()
	s.begin(gardencore.LastOperationTypeRestore)
	flow = s.gardenlet()
	s.Must(flow.RestoreAfterKubeAPIServer(ctx, &gardencore.ShootState{Spec: gardencore.ShootStateSpec{
		Extensions: []gardencore.ExtensionResourceState{{Kind: extensionsapi.ExtensionResource, Name: new(extension.Type), State: state}},
	}}))
	s.Must(flow.WaitAfterKubeAPIServer(ctx))
	s.Must(s.pausedIs(true)())
	s.succeed()
}

func TestMigrationWaitsForAStoppedVMAndKeepsItsHalt(t *testing.T) {
	s := newShoot(t)
	pool := s.Pool(sandbox.PoolSpec{Cloud: s.AWS, Size: 2, Policy: sandbox.Policy{"mode": "enforce"}})
	for _, m := range pool.Machines() {
		s.AWS.Set(m.Name, func(vm *awssim.Settings) { vm.RefuseModify, vm.NoCapacity = -1, -1 })
	}
	s.reconcile()
	s.runController()
	stopped := deploytest.WaitForStoppedVM(s.Env, pool)

	t.Log("gardenlet cannot go on to the Machines and their credentials while the VM is stopped")
	s.Eventually(func() error {
		// gardenlet counts the hold, like any ManagedResource, towards the shoot's health.
		hold := &resourcesapi.ManagedResource{ObjectMeta: s.Named(extension.HoldResource)}
		return errors.Join(s.read(s.seed, hold), health.CheckManagedResource(hold))
	})
	s.begin(gardencore.LastOperationTypeMigrate)
	s.Must(s.deleteGardenletsResources())
	s.Eventually(s.pausedIs(true))
	s.Consistently(aWhile, func() error {
		if s.gardenletsResourcesAreGone() == nil {
			return errors.New("nothing holds the migration")
		}
		return s.controllerIs(1)()
	})
	deploytest.SetCapacity(s.Env, pool, true)
	s.Eventually(s.gardenletsResourcesAreGone)
	deploytest.CheckInService(s.Env, stopped)

	t.Log("the halt is in the state before the Extension is asked to migrate")
	state := s.object().Status.State
	s.Must(s.gardenlet().MigrateBeforeKubeAPIServer(t.Context()))
	s.move(state)
	if halted := deploytest.Ledger(s.Env).HaltedPools(); !slices.Equal(halted, []string{pool.Name}) {
		t.Fatalf("the halted pools are %v", halted)
	}
	s.runController()
	other := slices.DeleteFunc(pool.Machines(), func(m *sandbox.Machine) bool { return m == stopped })[0]
	s.WaitFor(other, record.Waiting, record.PoolHalted)

	t.Log("the halt fails no reconcile, and leaves the state when it is lifted")
	s.reconcile()
	deploytest.Succeed(s.Env, s.Launch(sandbox.Command{Args: []string{"pause"}}))
	deploytest.Succeed(s.Env, s.Launch(sandbox.Command{Args: []string{"resume", pool.Name}}))
	s.Eventually(func() error {
		saved, err := ledger.Parse(string(s.object().Status.State.Raw))
		if err == nil && (len(saved.Halts) != 0 || len(saved.Pauses) != 1) {
			err = fmt.Errorf("the state is %+v, not the operator's pause alone", saved)
		}
		return err
	})
}

func TestMigrateItselfWaitsForAStoppedVM(t *testing.T) {
	s := newShoot(t)
	pool, stopped, _ := s.stopAVM()
	s.begin(gardencore.LastOperationTypeMigrate)
	s.Must(s.gardenlet().MigrateBeforeKubeAPIServer(t.Context()))
	s.Eventually(s.pausedIs(true))
	s.Consistently(aWhile, func() error {
		if last := s.object().Status.LastOperation; last.Type == gardencore.LastOperationTypeMigrate && last.State == gardencore.LastOperationStateSucceeded {
			return errors.New("migrated while a VM is stopped")
		}
		return s.controllerIs(1)()
	})
	deploytest.SetCapacity(s.Env, pool, true)
	s.move(nil)
	deploytest.CheckInService(s.Env, stopped)
	s.runController()
	deploytest.WaitForScrub(s.Env, pool, 1)
}

func TestARestoredRestartGetsTheControllerWithoutAnOptIn(t *testing.T) {
	s := newShoot(t)
	pool, stopped, run := s.stopAVM()
	// What a migration past a dead extension leaves: the Machine's record, and neither ledger nor controller.
	run.Kill()
	_, err := s.extension.Terminate(t.Context())
	s.Must(err)
	s.Must(s.seed.Delete(t.Context(), &corev1.ConfigMap{ObjectMeta: s.Named(ledger.Name)}))
	s.Must(managedresources.DeleteForSeed(t.Context(), s.seed, s.Namespace, extension.SeedResource))
	s.Eventually(s.controllerIsGone)
	s.optOut()
	s.Must(pool.SetPolicy(t.Context(), sandbox.Policy{"mode": ""}))
	s.sync()

	s.startExtension()
	deploytest.SetCapacity(s.Env, pool, true)
	s.runController()
	s.Eventually(s.nothingIsDeployed)
	deploytest.CheckInService(s.Env, stopped)
}
