package extension

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	gardencore "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	gardenconstants "github.com/gardener/gardener/pkg/apis/core/v1beta1/constants"
	extensionsapi "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	gardenlet "github.com/gardener/gardener/pkg/component/extensions/extension"
	"github.com/gardener/gardener/pkg/extensions"
	gardenerutils "github.com/gardener/gardener/pkg/utils/gardener"
	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/userdata-scrubber/userdata-scrubber/internal/extension"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/test/install/deploytest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
)

const (
	reconcile = gardencore.LastOperationTypeReconcile
	// genericKubeconfig has a suffix, as after a rotation of the shoot's CA.
	genericKubeconfig = "generic-token-kubeconfig-4f2a9c1e"
)

// shoot is the example Shoot on a seed that runs the extension.
type shoot struct {
	*sandboxtest.Env
	// spec reaches the seed at the next begin or succeed.
	spec      *gardencore.Shoot
	seed      client.Client
	extension *sandbox.Process
	// leaderElect is off in most tests, since an overloaded machine can cost the extension its Lease.
	leaderElect bool
	// stopShootManager stops the resource manager that serves the shoot.
	stopShootManager func()
}

// newShoot starts the extension. Of the example's pools, the first opts in.
func newShoot(t *testing.T) *shoot {
	t.Helper()
	s := &shoot{Env: sandboxtest.New(t, clusters, sandbox.Options{}), spec: &gardencore.Shoot{}}
	var err error
	s.seed, err = seedClient()
	s.Must(err)
	example, err := os.ReadFile(deploytest.Path(s.Env, "example/shoot.yaml"))
	s.Must(err)
	s.Must(yaml.UnmarshalStrict(example, s.spec))

	ctx := t.Context()
	deploytest.Restrict(s.Env, s.Namespace)
	s.Must(sandbox.Update(ctx, s.seed, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}}, func(n *corev1.Namespace) {
		n.Labels[gardenconstants.GardenRole] = gardenconstants.GardenRoleShoot
	}))
	s.begin(gardencore.LastOperationTypeCreate)
	s.Must(sandbox.Update(ctx, s.seed, &extensionsapi.Cluster{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}}, func(c *extensionsapi.Cluster) {
		c.Annotations = map[string]string{gardenconstants.AnnotationKeyGenericTokenKubeconfigSecretName: genericKubeconfig}
	}))
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		CurrentContext: "shoot",
		Contexts:       map[string]*clientcmdapi.Context{"shoot": {Cluster: "shoot", AuthInfo: "shoot"}},
		Clusters:       map[string]*clientcmdapi.Cluster{"shoot": {Server: s.Target.Config.Host, CertificateAuthorityData: s.Target.Config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"shoot": {TokenFile: gardenerutils.PathShootToken}},
	})
	s.Must(err)
	s.Must(s.seed.Create(ctx, &corev1.Secret{ObjectMeta: s.Named(genericKubeconfig), Data: map[string][]byte{"kubeconfig": kubeconfig}}))

	s.startResourceManager(gardenconstants.SeedResourceManagerClass, s.Control)
	s.stopShootManager = s.startResourceManager("", s.Target)
	s.startExtension()
	t.Cleanup(s.vacate)
	return s
}

// vacate leaves the next test the extension's Lease, and no other shoot.
func (s *shoot) vacate() {
	ctx := context.Background()
	state, err := s.extension.Terminate(ctx)
	s.Must(err)
	if !state.Success() {
		s.T.Errorf("the extension ended with %s", state)
	}
	s.stopShootManager()
	noFinalizers := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`))
	ex := untyped(extensionsapi.SchemeGroupVersion, "Extension", s.Namespace, extension.Type)
	s.Must(errors.Join(client.IgnoreNotFound(s.seed.Patch(ctx, ex, noFinalizers)), client.IgnoreNotFound(s.seed.Delete(ctx, ex))))
	s.Must(client.IgnoreNotFound(s.Target.Client.Delete(ctx, shootRights())))
}

// gardenlet returns the code by which gardenlet handles the Extension.
func (s *shoot) gardenlet() gardenlet.Interface {
	ours := gardenlet.Extension{Timeout: sandbox.Patience}
	ours.Name, ours.Namespace, ours.Spec.Type = extension.Type, s.Namespace, extension.Type
	if len(s.spec.Spec.Extensions) > 0 {
		ours.Spec.ProviderConfig = s.spec.Spec.Extensions[0].ProviderConfig
	}
	values := &gardenlet.Values{Namespace: s.Namespace, Extensions: map[string]gardenlet.Extension{extension.Type: ours}}
	return gardenlet.New(logr.Discard(), s.seed, values, 50*time.Millisecond, sandbox.Patience, sandbox.Patience)
}

// begin and succeed write the Cluster at the two moments at which gardenlet does.
func (s *shoot) begin(operation gardencore.LastOperationType) {
	s.T.Helper()
	s.spec.Status.LastOperation = &gardencore.LastOperation{Type: operation, State: gardencore.LastOperationStateProcessing}
	s.sync()
}

func (s *shoot) succeed() {
	s.T.Helper()
	s.spec.Status.LastOperation.State = gardencore.LastOperationStateSucceeded
	s.spec.Status.IsHibernated = s.spec.Spec.Hibernation != nil
	s.sync()
}

func (s *shoot) sync() {
	s.T.Helper()
	s.Must(extensions.SyncClusterResourceToSeed(s.T.Context(), s.seed, s.Namespace, s.spec, &gardencore.CloudProfile{}, &gardencore.Seed{}))
}

// reconcileExtension is the Extension's part in a shoot's reconcile. It fails the test unless that part succeeds.
func (s *shoot) reconcileExtension() {
	s.T.Helper()
	flow := s.gardenlet()
	s.Must(flow.DeployAfterKubeAPIServer(s.T.Context()))
	s.Must(flow.WaitAfterKubeAPIServer(s.T.Context()))
}

// reconcile is a whole reconcile of the shoot.
func (s *shoot) reconcile() {
	s.T.Helper()
	s.begin(reconcile)
	s.reconcileExtension()
	s.succeed()
}

// stopAVM brings the shoot to where the controller has stopped a VM that AWS will not start yet.
func (s *shoot) stopAVM() (*sandbox.Pool, *sandbox.Machine, *sandbox.Scrubber) {
	s.T.Helper()
	pool := s.Pool(sandbox.PoolSpec{Cloud: s.AWS, Size: 2, Policy: sandbox.Policy{"mode": "enforce"}})
	deploytest.SetCapacity(s.Env, pool, false)
	s.reconcile()
	run := s.runController()
	return pool, deploytest.WaitForStoppedVM(s.Env, pool), run
}

// runController runs the deployed controller, which ends with its Deployment as a pod would.
func (s *shoot) runController() *sandbox.Scrubber {
	s.T.Helper()
	s.Eventually(s.controllerIs(1))
	run := deploytest.RunController(s.Env)
	go func() {
		for !run.Exited() && s.T.Context().Err() == nil {
			if s.controllerIs(1)() != nil {
				run.Kill()
			}
			time.Sleep(50 * time.Millisecond)
		}
	}()
	return run
}

func (s *shoot) writeLedger(text string) {
	s.T.Helper()
	s.Must(sandbox.Update(s.T.Context(), s.seed, &corev1.ConfigMap{ObjectMeta: s.Named(ledger.Name)}, func(c *corev1.ConfigMap) {
		c.Data[ledger.Key] = text
	}))
}

func (s *shoot) optOut() { s.spec.Spec.Provider.Workers[0].Annotations = nil }

func (s *shoot) hibernate() { s.spec.Spec.Hibernation = &gardencore.Hibernation{Enabled: new(true)} }
