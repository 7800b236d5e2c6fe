package install

import (
	"errors"
	"maps"
	"slices"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/test/install/deploytest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
)

func deploymentExists(env *sandboxtest.Env) error {
	_, err := env.Control.Clientset.AppsV1().Deployments(env.Namespace).Get(env.T.Context(), release, metav1.GetOptions{})
	return err
}

func pauseHolders(env *sandboxtest.Env) []ledger.Holder {
	return slices.Sorted(maps.Keys(deploytest.Ledger(env).Pauses))
}

func TestUninstallWaitsForAStoppedVMAndAnInstallResumes(t *testing.T) {
	env := newEnv(t, clusters.Single())
	pool := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 2, Policy: enforce})
	deploytest.SetCapacity(env, pool, false)
	install(env)
	run := deploytest.RunController(env)
	deploytest.WaitForStoppedVM(env, pool)

	helm := deploytest.StartHelm(env, env.Control, "uninstall", release)
	hook := deploytest.StartHook(env, helm, pauseHook)
	env.Eventually(func() error {
		if len(pauseHolders(env)) == 0 {
			return errors.New("the hook has not paused")
		}
		return nil
	})
	env.Consistently(time.Second, func() error {
		if hook.Exited() {
			return errors.New("the hook ended while a VM is stopped")
		}
		return deploymentExists(env)
	})

	deploytest.SetCapacity(env, pool, true)
	hook.Finish()
	stops := 0
	for _, m := range pool.Machines() {
		deploytest.CheckInService(env, m)
		stops += m.VM().Stops
	}
	if stops != 1 {
		t.Errorf("%d VMs were stopped, though the pause came during the first", stops)
	}
	// Here nothing ends the process with its Deployment, and it would go on without its rights.
	_, err := run.Terminate(t.Context())
	env.Must(err)
	deploytest.Succeed(env, helm)
	if err := deploymentExists(env); !apierrors.IsNotFound(err) {
		t.Fatalf("the Deployment is still there: %v", err)
	}

	install(env)
	deploytest.RunController(env)
	deploytest.WaitForScrub(env, pool, 1)
}

func TestUninstallThatTimesOutKeepsTheControllerAndARollbackLiftsOnlyItsPause(t *testing.T) {
	env := newEnv(t, clusters.Single())
	pool := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 2, Policy: enforce})
	deploytest.SetCapacity(env, pool, false)
	install(env, "--set=uninstall.timeout=1s")
	deploytest.RunController(env)
	deploytest.WaitForStoppedVM(env, pool)
	deploytest.Succeed(env, env.Launch(sandbox.Command{Args: []string{"pause"}}))

	helm := deploytest.StartHelm(env, env.Control, "uninstall", release)
	deploytest.StartHook(env, helm, pauseHook).Finish()
	if env.Wait(helm).Code == 0 {
		t.Fatal("the uninstall went ahead while a VM is stopped")
	}
	env.Must(deploymentExists(env))
	if got := pauseHolders(env); len(got) != 2 {
		t.Fatalf("paused by %v, not by the operator and the uninstall", got)
	}

	helm = deploytest.StartHelm(env, env.Control, "rollback", release, "1")
	deploytest.StartHook(env, helm, resumeHook).Finish()
	deploytest.Succeed(env, helm)
	if got := pauseHolders(env); !slices.Equal(got, []ledger.Holder{ledger.Operator}) {
		t.Errorf("paused by %v, not by the operator alone", got)
	}
}
