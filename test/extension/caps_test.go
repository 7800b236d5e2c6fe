package extension

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/gardener/gardener/pkg/api/core/v1beta1/helper"
	gardencore "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	extensionsapi "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	resourcesapi "github.com/gardener/gardener/pkg/apis/resources/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/userdata-scrubber/userdata-scrubber/internal/extension"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/install/deploytest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

// oddCondition has a time that the CRDs' schemas admit and Go's types refuse.
const oddCondition = `{"status":{"conditions":[{"type":"Odd","status":"True","reason":"","message":"",
	"lastUpdateTime":"2027-01-01t00:00:00z","lastTransitionTime":"2027-01-01t00:00:00z"}]}}`

// untyped names an object that need not fit its Go type.
func untyped(group schema.GroupVersion, kind, namespace, name string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(group.WithKind(kind))
	object.SetNamespace(namespace)
	object.SetName(name)
	return object
}

func merge(patch string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(patch)) }

func (s *shoot) patchCluster(spec string) {
	s.T.Helper()
	s.Must(s.seed.Patch(s.T.Context(), untyped(extensionsapi.SchemeGroupVersion, "Cluster", "", s.Namespace), merge(`{"spec":`+spec+`}`)))
}

func (s *shoot) controlPlaneIs(status gardencore.ConditionStatus, text string) func() error {
	return func() error {
		ex := &extensionsapi.Extension{ObjectMeta: s.Named(extension.Type)}
		err := s.read(s.seed, ex)
		got := helper.GetCondition(ex.Status.Conditions, gardencore.ShootControlPlaneHealthy)
		if got == nil || got.Status != status || !strings.Contains(got.Message, text) {
			return errors.Join(err, fmt.Errorf("ControlPlaneHealthy is %+v, not %s with %q", got, status, text))
		}
		return nil
	}
}

// rollOut reports on the controller's Deployment as kube-controller-manager would.
func (s *shoot) rollOut(complete bool) {
	s.T.Helper()
	if d := deploytest.Deployment(s.Env, s.Namespace, extension.Type); complete {
		set := &appsv1.ReplicaSet{ObjectMeta: s.Named(d.Name), Spec: appsv1.ReplicaSetSpec{Selector: d.Spec.Selector, Template: d.Spec.Template}}
		pod := &corev1.Pod{ObjectMeta: s.Named(d.Name), Spec: d.Spec.Template.Spec}
		set.Labels, pod.Labels = d.Spec.Template.Labels, d.Spec.Template.Labels
		s.Must(errors.Join(controllerutil.SetControllerReference(d, set, s.seed.Scheme()), s.seed.Create(s.T.Context(), set)))
		s.Must(errors.Join(controllerutil.SetControllerReference(set, pod, s.seed.Scheme()), s.seed.Create(s.T.Context(), pod)))
	}
	s.Must(sandbox.UpdateStatus(s.T.Context(), s.seed, s.deployment(), func(d *appsv1.Deployment) {
		progress := appsv1.DeploymentCondition{Type: appsv1.DeploymentProgressing, Status: corev1.ConditionTrue, Reason: "ReplicaSetUpdated"}
		if complete {
			progress.Reason = "NewReplicaSetAvailable"
		}
		d.Status.ObservedGeneration = d.Generation
		d.Status.Conditions = []appsv1.DeploymentCondition{{Type: appsv1.DeploymentAvailable, Status: corev1.ConditionTrue}, progress}
	}))
}

func TestACapReachesAShootWhateverIsOdd(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*shoot)
		// reported is what the Extension's health must name.
		reported string
	}{
		"its ledger": {func(s *shoot) { s.writeLedger("{") }, "ConfigMap " + ledger.Name},
		"its CloudProfile and its Seed": {spoil: func(s *shoot) {
			s.patchCluster(`{"cloudProfile":{"spec":{"regions":7}},"seed":{"spec":7}}`)
		}},
		"the status of its Extension, and of another": {spoil: func(s *shoot) {
			other := untyped(extensionsapi.SchemeGroupVersion, "Extension", s.Namespace, "other")
			other.Object["spec"] = map[string]any{"type": "other"}
			s.Must(s.seed.Create(s.T.Context(), other))
			s.T.Cleanup(func() { s.Must(s.seed.Delete(context.Background(), other)) })
			for _, object := range []client.Object{other, untyped(extensionsapi.SchemeGroupVersion, "Extension", s.Namespace, extension.Type)} {
				s.Must(s.seed.Status().Patch(s.T.Context(), object, merge(oddCondition)))
			}
			if s.read(s.seed, &extensionsapi.Extension{ObjectMeta: s.Named("other")}) == nil {
				s.T.Fatal("the Extension still fits its type")
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShoot(t)
			s.reconcileExtension()
			s.Eventually(s.controllerIs(1))
			s.stopExtension()
			c.spoil(s)
			s.startExtension("--set=config.dryRun=true,config.forbidRestarts=true")
			s.Eventually(s.argsInclude("--dry-run", "--max-concurrent-restarts=0"))
			if c.reported != "" {
				s.Eventually(s.controlPlaneIs(gardencore.ConditionFalse, c.reported))
				return
			}
			s.rollOut(true)
			s.Eventually(s.controlPlaneIs(gardencore.ConditionTrue, ""))
			s.reconcileExtension()
		})
	}
}

func TestTheExtensionSaysWhereACapHasNotArrived(t *testing.T) {
	s := newShoot(t)
	s.reconcile()
	s.Eventually(s.controllerIs(1))

	t.Log("the new pod has yet to replace the old one")
	s.rollOut(false)
	s.Eventually(s.controlPlaneIs(gardencore.ConditionProgressing, "earlier settings"))
	s.rollOut(true)
	s.Eventually(s.controlPlaneIs(gardencore.ConditionTrue, ""))

	t.Log("the Shoot cannot be read")
	s.patchCluster(`{"shoot":{"spec":{"provider":{"workers":7}}}}`)
	s.Eventually(s.controlPlaneIs(gardencore.ConditionFalse, "the Shoot in Cluster "+s.Namespace))
	s.Must(s.gardenlet().DeployAfterKubeAPIServer(t.Context()))
	s.Eventually(s.lastErrorHas("the Shoot in Cluster " + s.Namespace))
	s.sync()
	s.Eventually(s.controlPlaneIs(gardencore.ConditionTrue, ""))

	t.Log("someone has told the resource manager to leave the controller alone")
	s.Must(sandbox.Update(t.Context(), s.seed, &resourcesapi.ManagedResource{ObjectMeta: s.Named(extension.SeedResource)}, func(r *resourcesapi.ManagedResource) {
		metav1.SetMetaDataAnnotation(&r.ObjectMeta, resourcesapi.Ignore, "true")
	}))
	s.Eventually(s.controlPlaneIs(gardencore.ConditionFalse, resourcesapi.Ignore))
}

func TestABadStartupTaintCapsOnlyItsShoot(t *testing.T) {
	s := newShoot(t)
	pool := s.Pool(sandbox.PoolSpec{Cloud: s.GCP, Size: 1, Policy: sandbox.Policy{"mode": "enforce"}})
	s.spec.Spec.Kubernetes.ClusterAutoscaler.IgnoreTaints = []string{"example.com/gpu=true:NoSchedule"}
	s.begin(reconcile)
	s.Must(s.gardenlet().DeployAfterKubeAPIServer(t.Context()))
	s.Eventually(s.lastErrorHas("example.com/gpu=true:NoSchedule"))
	s.Eventually(s.controlPlaneIs(gardencore.ConditionFalse, "example.com/gpu=true:NoSchedule"))
	s.runController()
	s.WaitForAll(pool, record.WouldScrub, record.Live)

	t.Log("it does not hold up the extension's removal")
	flow := s.gardenlet()
	s.Must(flow.DestroyBeforeKubeAPIServer(t.Context()))
	s.Must(flow.WaitCleanupBeforeKubeAPIServer(t.Context()))
}
