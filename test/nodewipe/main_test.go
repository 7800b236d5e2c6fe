// Package nodewipe tests the wipe by a pod on the node, with the real DaemonSet controller and scheduler.
package nodewipe

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
)

const (
	label         = "userdata.machine.sapcloud.io/wipe"
	daemonSetName = "userdata-scrubber-wipe"
)

var (
	clusters *sandbox.Clusters
	wiping   = sandbox.Policy{"mode": "enforce", "guest-copies": "wipe", "min-age": "0"}
	// held keeps a node's wipe from running.
	held    = sandbox.Behavior{InitWaits: "PodInitializing"}
	install = sync.OnceValue(func() error { return clusters.Target.InstallNodeWipe(context.Background()) })
)

func TestMain(m *testing.M) {
	os.Exit(sandboxtest.Main(m, sandbox.ClusterOptions{Single: true, Controllers: true, Scheduler: true}, &clusters))
}

func newEnv(t *testing.T) *sandboxtest.Env {
	t.Helper()
	t.Parallel()
	return newSerialEnv(t)
}

// newSerialEnv gives the binary only the chart's rights in the target cluster.
func newSerialEnv(t *testing.T) *sandboxtest.Env {
	t.Helper()
	env := sandboxtest.New(t, clusters, sandbox.Options{})
	env.Must(install())
	account, err := env.Target.ServiceAccount(t.Context(), metav1.NamespaceSystem, "userdata-scrubber")
	env.Must(err)
	env.TargetProxy, err = env.NewProxy(env.Target, account)
	env.Must(err)
	return env
}

func run(env *sandboxtest.Env, flags ...string) *sandbox.Scrubber {
	env.T.Helper()
	return env.Run(append([]string{"--node-wipe", "--balancer-delay=0"}, flags...)...)
}

// spareNode lets another node be restarted.
func spareNode(env *sandboxtest.Env) {
	env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Name: "spare", Size: 1})
}

func daemonSet(env *sandboxtest.Env) *appsv1.DaemonSet {
	env.T.Helper()
	set := &appsv1.DaemonSet{}
	env.Must(env.Target.Client.Get(env.T.Context(), client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: daemonSetName}, set))
	return set
}

func podsOn(env *sandboxtest.Env, m *sandbox.Machine) []corev1.Pod {
	env.T.Helper()
	var pods corev1.PodList
	env.Must(env.Target.Client.List(env.T.Context(), &pods, client.InNamespace(metav1.NamespaceSystem), client.MatchingFields{"spec.nodeName": m.NodeName}))
	return pods.Items
}

func labelled(env *sandboxtest.Env, m *sandbox.Machine) bool {
	env.T.Helper()
	_, found := env.Node(m).Labels[label]
	return found
}

func readLedger(env *sandboxtest.Env) *ledger.Ledger {
	env.T.Helper()
	l, err := ledger.Store{Client: env.Control.Client, Namespace: env.Namespace}.Get(env.T.Context())
	env.Must(err)
	return l
}

// expectReleased waits until nothing of the machine's wipe is left.
func expectReleased(env *sandboxtest.Env, m *sandbox.Machine) {
	env.T.Helper()
	env.Eventually(func() error {
		_, listed := readLedger(env).Wipes[m.Name]
		if marked, pods := labelled(env, m), len(podsOn(env, m)); listed || marked || pods > 0 {
			return fmt.Errorf("%s: in the ledger %t, labelled %t, %d pods", m.Name, listed, marked, pods)
		}
		return nil
	})
}

func expectWiped(env *sandboxtest.Env, m *sandbox.Machine) {
	env.T.Helper()
	env.WaitFor(m, record.Scrubbed, record.GuestCopiesWiped)
	if found := m.Copies(); len(found) > 0 {
		env.T.Errorf("%s is recorded as wiped, with copies in %q", m.Name, found)
	}
	expectReleased(env, m)
}

func expectFailed(env *sandboxtest.Env, m *sandbox.Machine, cause string) {
	env.T.Helper()
	env.Eventually(func() error {
		if r := env.Record(m); r.State != record.Failed || r.Reason != record.WipeFailed || !strings.Contains(r.Message, cause) {
			return fmt.Errorf("%s is %s/%s (%s), not failed for %q", m.Name, r.State, r.Reason, r.Message, cause)
		}
		return nil
	})
	expectReleased(env, m)
}
