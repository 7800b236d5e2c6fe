package extension

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/gardener/gardener/pkg/api/core/v1beta1/helper"
	gardencore "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	machineapi "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/install/deploytest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

func TestOnlyAShootThatOptsInGetsTheController(t *testing.T) {
	s := newShoot(t)
	s.optOut()
	pool := s.Pool(sandbox.PoolSpec{Cloud: s.GCP, Size: 1})
	setClassMode := func(mode string) {
		s.Must(sandbox.Update(t.Context(), s.seed, &machineapi.MachineClass{ObjectMeta: s.Named(pool.Class)}, func(class *machineapi.MachineClass) {
			sandbox.Policy{"mode": mode}.Apply(&class.ObjectMeta)
		}))
	}
	s.reconcile()
	s.Eventually(s.healthIs(gardencore.ConditionTrue))
	s.Must(errors.Join(s.nothingIsDeployed(), s.isGone(s.seed, &corev1.ConfigMap{ObjectMeta: s.Named(ledger.Name)})))
	heartbeat := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: extensionNamespace, Name: "gardener-extension-heartbeat"}}
	s.Eventually(func() error { return s.read(s.seed, heartbeat) })

	t.Log("a class opts in, between two reconciles")
	setClassMode("enforce")
	s.runController()
	deploytest.WaitForScrub(s.Env, pool, 0)
	s.Must(s.argsInclude("--startup-taint=example.com/warming-up")())

	t.Log("health follows the Deployment")
	s.Eventually(s.healthIs(gardencore.ConditionFalse))
	s.rollOut(true)
	s.Eventually(s.healthIs(gardencore.ConditionTrue))

	t.Log("a change of the ManagedResource leaves the shoot's token in place")
	before := s.accessSecret()
	s.Must(s.read(s.seed, before))
	s.spec.Spec.Kubernetes.ClusterAutoscaler.IgnoreTaints = []string{"example.com/older"}
	s.reconcile()
	s.Eventually(s.argsInclude("--startup-taint=example.com/warming-up", "--startup-taint=example.com/older"))
	s.Consistently(aWhile, func() error {
		if secret := s.accessSecret(); s.read(s.seed, secret) != nil || !bytes.Equal(secret.Data["token"], before.Data["token"]) {
			return errors.New("the token was erased")
		}
		return nil
	})

	t.Log("the class opts out")
	setClassMode("")
	s.Eventually(s.nothingIsDeployed)

	t.Log("a providerConfig would do nothing, so it is refused")
	s.spec.Spec.Extensions[0].ProviderConfig = &runtime.RawExtension{Raw: []byte(`{"mode":"enforce"}`)}
	s.Must(s.gardenlet().DeployAfterKubeAPIServer(t.Context()))
	s.Eventually(s.lastErrorHas("takes no providerConfig"))
}

func (s *shoot) healthIs(controlPlane gardencore.ConditionStatus) func() error {
	return func() error {
		for kind, want := range map[gardencore.ConditionType]gardencore.ConditionStatus{
			gardencore.ShootControlPlaneHealthy: controlPlane, gardencore.ShootSystemComponentsHealthy: gardencore.ConditionTrue,
		} {
			if got := helper.GetCondition(s.object().Status.Conditions, kind); got == nil || got.Status != want {
				return fmt.Errorf("%s is %+v, not %s", kind, got, want)
			}
		}
		return nil
	}
}

func TestRestartsWaitForTheShootToRest(t *testing.T) {
	s := newShoot(t)
	pool := s.Pool(sandbox.PoolSpec{Cloud: s.AWS, Size: 2, Policy: sandbox.Policy{"mode": "enforce"}})
	s.reconcileExtension()
	s.runController()
	s.WaitForAll(pool, record.Waiting, record.Paused)
	if s.gardenletsResourcesAreGone() == nil {
		t.Error("a restart could begin with no hold on a migration")
	}
	s.succeed()
	deploytest.WaitForScrub(s.Env, pool, 1)

	t.Log("the pause comes with the operation's start, and leaves an operator's alone")
	deploytest.Succeed(s.Env, s.Launch(sandbox.Command{Args: []string{"pause"}}))
	s.begin(reconcile)
	s.Eventually(s.pausedIs(true))
	s.succeed()
	s.Eventually(s.pausedIs(false))
	if _, paused := deploytest.Ledger(s.Env).Pauses[ledger.Operator]; !paused {
		t.Error("the extension lifted the operator's pause")
	}
}

func TestLandscapeDefaultsAndCaps(t *testing.T) {
	s := newShoot(t)
	registration := &unstructured.Unstructured{}
	example, err := os.ReadFile(deploytest.Path(s.Env, "example/extension.yaml"))
	s.Must(errors.Join(err, yaml.UnmarshalStrict(example, registration)))
	values, _, err := unstructured.NestedMap(registration.Object, "spec", "deployment", "extension", "values")
	s.Must(errors.Join(err, s.seed.Create(t.Context(), registration, client.DryRunAll, client.FieldValidation(metav1.FieldValidationStrict))))
	text, err := yaml.Marshal(values)
	s.Must(err)
	exampleValues := deploytest.ValuesFlag(s.Env, string(text))
	s.leaderElect = true
	s.startExtension(exampleValues)
	s.leaderElect = false

	t.Log("the example's default opts in the shoots that it selects, capped at a dry run")
	live := s.Pool(sandbox.PoolSpec{Cloud: s.GCP, Size: 1})
	restarted := s.Pool(sandbox.PoolSpec{Cloud: s.AWS, Size: 1, Policy: sandbox.Policy{"mode": "enforce", "restart-window": "00:00-24:00"}})
	s.optOut()
	s.reconcile()
	s.Must(s.nothingIsDeployed())
	s.spec.Labels = map[string]string{"stage": "canary"}
	s.reconcile()
	run := s.runController()
	s.WaitForAll(live, record.WouldScrub, record.Live)
	s.WaitForAll(restarted, record.WouldScrub, record.WithRestart)
	if image := deploytest.Deployment(s.Env, s.Namespace, "userdata-scrubber").Spec.Template.Spec.Containers[0].Image; !strings.HasPrefix(image, "REGISTRY/userdata-scrubber:") {
		t.Errorf("the controller's image is %s", image)
	}

	t.Log("new caps reach a shoot with no reconcile of it, even a failed one")
	s.spec.Status.LastOperation.State = gardencore.LastOperationStateFailed
	s.sync()
	s.startExtension(exampleValues, "--set=config.dryRun=false,config.forbidRestarts=true,config.controller.maxConcurrentRestarts=3")
	s.Eventually(s.argsInclude("--max-concurrent-restarts=0"))
	s.reconcile()
	s.Eventually(s.pausedIs(false))
	_, err = run.Terminate(t.Context())
	s.Must(err)
	s.runController()
	deploytest.WaitForScrub(s.Env, live, 0)
	s.WaitForAll(restarted, record.Waiting, record.RestartLimit)
}
