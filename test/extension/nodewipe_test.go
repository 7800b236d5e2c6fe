package extension

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	resourcesapi "github.com/gardener/gardener/pkg/apis/resources/v1alpha1"
	"github.com/gardener/gardener/pkg/utils/kubernetes/health"
	appsv1 "k8s.io/api/apps/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/extension"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

// The shoot has no DaemonSet controller, so the DaemonSet looks unhealthy and the wipe stays under way.
func TestTheNodeWipeFailsNoHealthCheckAndLeavesNoLabel(t *testing.T) {
	s := newShoot(t)
	s.startExtension("--set=config.controller.nodeWipe.enabled=true,config.controller.image.repository=mirror.example/scrubber")
	m := s.Pool(sandbox.PoolSpec{Cloud: s.Azure, Size: 1, Policy: sandbox.Policy{"mode": "enforce", "guest-copies": "wipe"}}).Machines()[0]
	s.reconcile()
	named := metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "userdata-scrubber-wipe"}
	set, resource := &appsv1.DaemonSet{ObjectMeta: named}, &resourcesapi.ManagedResource{ObjectMeta: s.Named(extension.ShootResource)}
	s.Eventually(func() error {
		return errors.Join(s.read(s.Target.Client, set), s.read(s.Target.Client, &networkingv1.NetworkPolicy{ObjectMeta: named}),
			s.read(s.seed, resource), health.CheckManagedResource(resource))
	})
	if image := set.Spec.Template.Spec.InitContainers[0].Image; !strings.HasPrefix(image, "mirror.example/scrubber:") {
		t.Errorf("the pod's image is %s", image)
	}
	s.runController()
	s.Eventually(func() error {
		if s.Node(m).Labels[record.WipeLabel] == "" {
			return fmt.Errorf("the Node is not labelled: %s", s.Record(m).Message)
		}
		return nil
	})

	s.Must(s.gardenlet().DestroyBeforeKubeAPIServer(t.Context()))
	s.Eventually(s.nothingIsDeployed)
	if s.Node(m).Labels[record.WipeLabel] != "" {
		t.Error("the label outlived the extension")
	}
}
