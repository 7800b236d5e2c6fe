// Package extension tests the extension's binary, installed by its chart, against Gardener's
// CRDs, gardener-resource-manager's controllers and gardenlet's own handling of Extensions.
// The tests run one after another, since each shoot needs the target cluster to itself.
package extension

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/gardener/gardener/pkg/client/kubernetes"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/test/install/deploytest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
)

var clusters *sandbox.Clusters

func TestMain(m *testing.M) {
	// No garbage collector runs, so a foreground deletion would never end.
	os.Exit(sandboxtest.Main(m, sandbox.ClusterOptions{APIServerFlags: []string{"--enable-garbage-collector=false"}}, &clusters))
}

// seedClient makes the control cluster a seed.
var seedClient = sync.OnceValues(func() (client.Client, error) {
	errs := []error{deploytest.InstallGardenerCRDs(clusters.Control, slices.Concat(
		deploytest.SeedCRDs, deploytest.MonitoringCRDs, []string{"operator/10-crd-operator.gardener.cloud_extensions.yaml"},
	)...)}
	for _, name := range []string{"gardener-system-300", "gardener-system-900"} {
		errs = append(errs, clusters.Control.Client.Create(context.Background(), &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	}
	c, err := client.New(clusters.Control.Config, client.Options{Scheme: kubernetes.SeedScheme})
	return c, errors.Join(append(errs, err)...)
})
