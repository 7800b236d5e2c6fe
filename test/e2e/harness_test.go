package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// The other tests prove little unless the harness's faults are real, so these check it without the binary.

func TestHarnessProxy(t *testing.T) {
	env := newEnv(t)
	m := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 1}).Machines()[0]
	neighbour := sandboxtest.New(t, clusters, sandbox.Options{})
	neighbour.Pool(sandbox.PoolSpec{Cloud: neighbour.AWS, Size: 1})
	proxy := env.TargetProxy
	nodes := kubernetes.NewForConfigOrDie(proxy.Config).CoreV1().Nodes()

	list, err := nodes.List(t.Context(), metav1.ListOptions{})
	env.Must(err)
	if len(list.Items) != 1 || list.Items[0].Name != m.NodeName {
		t.Fatalf("the proxy shows %d nodes, want only %s", len(list.Items), m.NodeName)
	}

	watch, err := nodes.Watch(t.Context(), metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	env.Must(err)
	defer watch.Stop()
	resume := proxy.StallWatches("nodes")
	env.Must(m.Heartbeat(t.Context()))
	select {
	case event := <-watch.ResultChan():
		t.Fatalf("a stalled watch delivered %s", event.Type)
	case <-time.After(300 * time.Millisecond):
	}
	resume()
	if event := <-watch.ResultChan(); event.Type != "MODIFIED" {
		t.Fatalf("after the stall came %q, want the held event", event.Type)
	}

	remove := proxy.Gate().Intercept(func(call sim.Call) sim.Fault { return sim.Fault{DropReply: call.Op == "update nodes"} })
	node := env.Node(m)
	node.Spec.Unschedulable = true
	if _, err := nodes.Update(t.Context(), node, metav1.UpdateOptions{}); err == nil || !env.Node(m).Spec.Unschedulable {
		t.Errorf("a write whose reply is dropped must take effect and fail, got error %v", err)
	}
	remove()

	proxy.SetAway(true)
	if _, err := nodes.Update(t.Context(), env.Node(m), metav1.UpdateOptions{}); err == nil {
		t.Error("a server that is away answered")
	}
	proxy.SetAway(false)
	env.Eventually(func() error { _, err := nodes.Update(t.Context(), env.Node(m), metav1.UpdateOptions{}); return err })

	limited, err := env.NewProxy(env.Target, env.Target.User("nobody"))
	env.Must(err)
	if _, err := kubernetes.NewForConfigOrDie(limited.Config).CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("a user without a role got %v, want Forbidden", err)
	}
}

func TestHarnessNodeFollowsItsVM(t *testing.T) {
	env := newEnv(t)
	m := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 1}).Machines()[0]
	waitForNode := func(bootID string, ready bool, volumes int) {
		t.Helper()
		env.Eventually(func() error {
			status := env.Node(m).Status
			if status.NodeInfo.BootID != bootID || isReady(status) != ready || len(status.VolumesAttached) != volumes {
				return fmt.Errorf("want boot %s, ready %t and %d volumes, got %+v", bootID, ready, volumes, status)
			}
			return nil
		})
	}
	first := m.VM().BootID
	pod := env.Pod(m, "database", func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
	})
	waitForNode(first, true, 1)

	m.Behave(sandbox.Behavior{StuckVolumes: true, StayDown: true})
	env.Must(env.Target.Client.Delete(t.Context(), pod))
	waitUntilGone(env, pod)
	env.AWS.Reboot(m.Name)
	waitForNode(first, false, 1)

	m.Behave(sandbox.Behavior{})
	waitForNode(m.VM().BootID, true, 0)
}

func isReady(status corev1.NodeStatus) bool {
	return slices.ContainsFunc(status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func waitUntilGone(env *sandboxtest.Env, pod *corev1.Pod) {
	env.T.Helper()
	env.Eventually(func() error {
		err := env.Target.Client.Get(env.T.Context(), client.ObjectKeyFromObject(pod), &corev1.Pod{})
		if err == nil {
			return fmt.Errorf("pod %s is still there", pod.Name)
		}
		return client.IgnoreNotFound(err)
	})
}
