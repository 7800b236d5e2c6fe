package extension

import (
	"testing"

	gardencore "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	gardenconstants "github.com/gardener/gardener/pkg/apis/core/v1beta1/constants"
	resourcesapi "github.com/gardener/gardener/pkg/apis/resources/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/extension"
	"github.com/userdata-scrubber/userdata-scrubber/test/install/deploytest"
)

func TestAStoppedVMKeepsTheController(t *testing.T) {
	for name, takeAway := range map[string]func(*shoot){
		"through an opt-out": func(s *shoot) {
			s.optOut()
			s.reconcile()
		},
		"through the extension's removal from the shoot": func(s *shoot) {
			s.Must(s.gardenlet().DestroyBeforeKubeAPIServer(s.T.Context()))
			s.Eventually(s.pausedIs(true))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShoot(t)
			pool, stopped, _ := s.stopAVM()
			takeAway(s)
			s.Consistently(aWhile, s.controllerIs(1))

			deploytest.SetCapacity(s.Env, pool, true)
			s.Eventually(s.nothingIsDeployed)
			for _, m := range pool.Machines() {
				deploytest.CheckInService(s.Env, m)
				if m != stopped && m.VM().Stops > 0 {
					t.Errorf("%s was restarted after the controller was told to go", m.Name)
				}
			}
		})
	}
}

func TestRemovalWaitsForNoMachineThatIsGone(t *testing.T) {
	s := newShoot(t)
	_, stopped, run := s.stopAVM()
	run.Kill()
	flow := s.gardenlet()
	s.Must(flow.DestroyBeforeKubeAPIServer(t.Context()))
	s.Eventually(s.pausedIs(true))
	s.Must(stopped.Delete(t.Context())) // as MCM does after the health timeout
	s.Must(flow.WaitCleanupBeforeKubeAPIServer(t.Context()))
	s.Must(s.nothingIsDeployed())
}

func TestAShootsDeletionWaitsForNothing(t *testing.T) {
	for name, annotations := range map[string]map[string]string{
		"plain":  nil,
		"forced": {gardenconstants.AnnotationConfirmationForceDeletion: "true"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShoot(t)
			_, _, run := s.stopAVM()
			// All that could hold it up: a stopped VM, a dead controller, no resource manager for the shoot and an unreadable ledger.
			run.Kill()
			s.stopShootManager()
			s.writeLedger("{")
			s.spec.DeletionTimestamp, s.spec.Annotations = new(metav1.Now()), annotations
			s.begin(gardencore.LastOperationTypeDelete)

			flow := s.gardenlet()
			s.Must(s.deleteGardenletsResources())
			s.Eventually(s.gardenletsResourcesAreGone)
			s.Must(flow.DestroyBeforeKubeAPIServer(t.Context()))
			s.Must(flow.WaitCleanupBeforeKubeAPIServer(t.Context()))
			s.Eventually(s.controllerIsGone)

			t.Log("the resource manager's finalizer is left to the resource manager, or to gardenlet's force")
			rights := &resourcesapi.ManagedResource{ObjectMeta: s.Named(extension.ShootResource)}
			if err := s.read(s.seed, rights); err != nil || rights.DeletionTimestamp == nil {
				t.Fatalf("the ManagedResource is not waiting for its resource manager: %v", err)
			}
			s.stopShootManager = s.startResourceManager("", s.Target)
			s.Eventually(s.noResourceIsLeft)
		})
	}
}
