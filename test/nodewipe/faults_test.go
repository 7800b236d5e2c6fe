package nodewipe

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/internal/wipe"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

func expectNotScrubbed(env *sandboxtest.Env, m *sandbox.Machine) {
	env.T.Helper()
	env.Consistently(aWhile, func() error {
		if r := env.Record(m); r.State == record.Scrubbed {
			return fmt.Errorf("%s is recorded as wiped, with copies in %q", m.Name, m.Copies())
		}
		return nil
	})
}

// Each process dies as soon as its first write has taken effect.
func TestACrashAtEachStep(t *testing.T) {
	env := newEnv(t)
	m := azureMachines(env, 1, sandbox.Behavior{})[0]
	var steps []string
	var alive atomic.Bool
	written := make(chan string, 1)
	crash := func(call sim.Call) sim.Fault {
		switch {
		case !call.Write || strings.HasSuffix(call.Op, " events"):
			return sim.Fault{}
		case !alive.Swap(false):
			return sim.Fault{DropRequest: true}
		}
		return sim.Fault{DropReply: true, After: func() { written <- call.Op }}
	}
	env.ControlProxy.Gate().Intercept(crash)
	env.TargetProxy.Gate().Intercept(crash)

	for env.Record(m).State != record.Scrubbed || len(readLedger(env).Wipes) > 0 {
		if len(steps) > 10 {
			t.Fatalf("no end after %q", steps)
		}
		alive.Store(true)
		process := run(env)
		env.Eventually(func() error {
			if len(written) == 0 {
				return fmt.Errorf("no write after %q", steps)
			}
			return nil
		})
		process.Kill()
		steps = append(steps, <-written)
		if _, listed := readLedger(env).Wipes[m.Name]; labelled(env, m) && !listed {
			t.Fatalf("after %q the ledger does not know of the label", steps)
		}
	}
	t.Log(steps)
	expectWiped(env, m)
}

func TestAPodOfAnEarlierRequestConfirmsNothing(t *testing.T) {
	env := newEnv(t)
	m := azureMachines(env, 1, sandbox.Behavior{StuckPods: true})[0]
	env.Must(m.UpdateNode(t.Context(), func(node *corev1.Node) { node.Labels[label] = env.Namespace }))
	if status := waitForPod(env, m).Status.InitContainerStatuses[0]; !status.Ready {
		t.Fatalf("the earlier wipe did not succeed: %+v", status)
	}
	env.Must(sandbox.WriteFile(m.Disk(), "var/lib/waagent/CustomData", string(m.UserData)))
	run(env)

	expectMessage(env, env.WaitFor(m, record.Waiting, record.Wiping), "earlier")
	expectNotScrubbed(env, m)
	m.Behave(sandbox.Behavior{})
	expectWiped(env, m)
}

func TestOnlyTheDaemonSetsPodOnThatNodeConfirmsAWipe(t *testing.T) {
	env := newEnv(t)
	machines := azureMachines(env, 2, held)
	m, neighbour := machines[0], machines[1]
	run(env)
	waitForPod(env, m)

	template := daemonSet(env).Spec.Template
	other := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	other.Namespace, other.Name, other.Spec.NodeName = metav1.NamespaceSystem, "a-"+env.Namespace, m.NodeName
	other.Labels[sandbox.IgnoredPodLabel] = "true"
	other.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: daemonSetName, UID: "an-earlier-one", Controller: new(true)}}
	env.Must(env.Target.Client.Create(t.Context(), other))
	env.Must(sandbox.UpdateStatus(t.Context(), env.Target.Client, other, func(pod *corev1.Pod) {
		ended := &corev1.ContainerStateTerminated{Message: string(wipe.Wiped)}
		pod.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: "wipe", Ready: true, State: corev1.ContainerState{Terminated: ended}}}
	}))
	neighbour.Behave(sandbox.Behavior{StuckPods: true})
	env.WaitFor(neighbour, record.Scrubbed, record.GuestCopiesWiped)
	expectNotScrubbed(env, m)

	env.Must(env.Target.Client.Delete(t.Context(), other, client.GracePeriodSeconds(0)))
	m.Pool.Behave(sandbox.Behavior{})
	expectWiped(env, m)
}

func TestNoLabelStaysAfterAnOptOutOrADeletion(t *testing.T) {
	env := newEnv(t)
	machines := azureMachines(env, 5, held)
	optedOut, kept, deleted, deletedUnseen, gone := machines[0], machines[1], machines[2], machines[3], machines[4]
	annotate := func(m *sandbox.Machine, policy sandbox.Policy) {
		env.Must(m.Update(t.Context(), func(object *machinev1.Machine) { policy.Apply(&object.ObjectMeta) }))
	}
	first := run(env)
	for _, m := range machines {
		waitForPod(env, m)
	}

	annotate(optedOut, sandbox.Policy{"mode": "disabled"})
	annotate(kept, sandbox.Policy{"guest-copies": "keep"})
	env.Must(env.Control.Client.Delete(t.Context(), env.Object(deleted)))
	for _, m := range []*sandbox.Machine{optedOut, kept, deleted} {
		expectReleased(env, m)
	}
	env.WaitFor(optedOut, "", "")
	env.WaitFor(kept, record.Skipped, record.CustomDataImmutable)

	// The next process has neither these Machines nor the node wipe.
	first.Kill()
	env.Must(env.Control.Client.Delete(t.Context(), env.Object(deletedUnseen)))
	env.Must(gone.Delete(t.Context()))
	env.Run()
	expectReleased(env, deletedUnseen)
	env.Eventually(func() error {
		if wipes := readLedger(env).Wipes; len(wipes) > 0 {
			return fmt.Errorf("the ledger still has %v", wipes)
		}
		return nil
	})
}

func TestAPauseEndsAWipeAndBeginsNoOther(t *testing.T) {
	env := newEnv(t)
	m := azureMachines(env, 1, held)[0]
	first := run(env)
	waitForPod(env, m)
	first.Kill()

	pause := env.Launch(sandbox.Command{Args: []string{"pause", "--by=uninstall", "--wait"}})
	env.Eventually(func() error {
		if !strings.Contains(pause.Stdout(), m.Name) {
			return errors.New("the pause does not wait for the wipe; " + pause.Tail(5))
		}
		return nil
	})
	run(env)
	if result := env.Wait(pause); result.Code != 0 || labelled(env, m) {
		t.Fatalf("the pause ended with %+v, and the label is on: %t", result, labelled(env, m))
	}
	env.WaitFor(m, record.Waiting, record.Paused)
	expectReleased(env, m)
	m.Behave(sandbox.Behavior{})
	expectNotScrubbed(env, m)

	env.Exec("resume", "--by=uninstall")
	expectWiped(env, m)
}

// These two change what all tests share, so they do not run in parallel.

func TestAPodSecurityRefusalIsNamed(t *testing.T) {
	env := newSerialEnv(t)
	enforce := func(level string) {
		system := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}}
		env.Must(sandbox.Update(t.Context(), env.Target.Client, system, func(n *corev1.Namespace) { n.Labels["pod-security.kubernetes.io/enforce"] = level }))
	}
	enforce("baseline")
	defer enforce("privileged")
	m := azureMachines(env, 1, sandbox.Behavior{})[0]
	run(env, "--node-wipe-timeout=2s")
	expectFailed(env, m, "violates PodSecurity")
}

func TestAMissingDaemonSetIsNamed(t *testing.T) {
	env := newSerialEnv(t)
	set := daemonSet(env)
	env.Must(env.Target.Client.Delete(t.Context(), set))
	defer func() {
		set.ResourceVersion = ""
		env.Must(env.Target.Client.Create(t.Context(), set))
	}()
	m := azureMachines(env, 1, sandbox.Behavior{})[0]
	run(env)
	expectFailed(env, m, "nodeWipe.enabled")
}
