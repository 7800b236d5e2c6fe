package nodewipe

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/azuresim"
)

// aWhile is how long a test watches for something that must not happen.
const aWhile = 500 * time.Millisecond

func azureMachines(env *sandboxtest.Env, size int, behavior sandbox.Behavior) []*sandbox.Machine {
	env.T.Helper()
	return env.Pool(sandbox.PoolSpec{Cloud: env.Azure, Size: size, Policy: wiping, Behavior: behavior}).Machines()
}

func waitForPod(env *sandboxtest.Env, m *sandbox.Machine) (pod corev1.Pod) {
	env.T.Helper()
	env.Eventually(func() error {
		pods := podsOn(env, m)
		if len(pods) == 0 || len(pods[0].Status.InitContainerStatuses) == 0 {
			return fmt.Errorf("%s has no wipe pod", m.NodeName)
		}
		pod = pods[0]
		return nil
	})
	return pod
}

func nodePatches(env *sandboxtest.Env) int {
	return len(sandboxtest.Calls(env.TargetProxy.Gate(), func(call sim.Call) bool { return call.Write && call.Op == "patch nodes" }))
}

func expectMessage(env *sandboxtest.Env, r *record.Record, text string) {
	env.T.Helper()
	if !strings.Contains(r.Message, text) {
		env.T.Errorf("the message %q lacks %q", r.Message, text)
	}
}

func TestWipesEachKindOfGuestOnce(t *testing.T) {
	env := newEnv(t)
	taints := []corev1.Taint{{Key: "example.com/dedicated", Effect: corev1.TaintEffectNoExecute}}
	azure := env.Pool(sandbox.PoolSpec{Cloud: env.Azure, Size: 2, Policy: wiping, Taints: taints}).Machines()
	gardenLinux, flatcar := azure[0], azure[1]
	env.Azure.Change(gardenLinux.Name, func(s *azuresim.Settings) { s.Agent = azuresim.AgentAbsent })
	env.Must(os.RemoveAll(filepath.Join(flatcar.Disk(), "var/lib/cloud")))
	env.Must(os.RemoveAll(filepath.Join(flatcar.Disk(), "run/cloud-init")))
	env.Must(sandbox.WriteFile(flatcar.Disk(), "var/lib/coreos-cloudinit/scripts/1234", string(flatcar.UserData)))
	aws := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 1, Policy: wiping}).Machines()[0]
	gcp := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Size: 1, Policy: wiping}).Machines()[0]
	kept := env.Pool(sandbox.PoolSpec{Cloud: env.Azure, Name: "kept", Size: 1, Policy: sandbox.Policy{"mode": "enforce"}}).Machines()[0]
	env.AWS.Gate().Intercept(func(call sim.Call) sim.Fault {
		if call.Write && len(aws.Copies()) == 0 {
			t.Errorf("the guest was wiped before %s, so its copies would come back", call.Op)
		}
		return sim.Fault{}
	})
	first := run(env)

	for _, m := range []*sandbox.Machine{gardenLinux, flatcar, aws, gcp} {
		expectWiped(env, m)
	}
	expectMessage(env, env.Record(gardenLinux), "still stores the original")
	if calls := sandboxtest.Writes(env.Azure.Gate()); len(calls) > 0 {
		t.Errorf("Azure was asked for %s", calls[0].Op)
	}
	if env.WaitFor(kept, record.Skipped, record.CustomDataImmutable); len(kept.Copies()) == 0 {
		t.Error("a guest was wiped that did not opt in to that")
	}

	first.Kill()
	patches := nodePatches(env)
	run(env)
	env.WaitFor(env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Name: "later", Size: 1, Policy: sandbox.Policy{"mode": "enforce"}}).Machines()[0], record.Scrubbed, "")
	if nodePatches(env) > patches {
		t.Error("a new process labelled a Node again")
	}
}

func TestThePodHasNoMoreThanItNeeds(t *testing.T) {
	env := newEnv(t)
	m := azureMachines(env, 1, held)[0]
	run(env)
	spec := waitForPod(env, m).Spec
	wiper := spec.InitContainers[0]
	security := wiper.SecurityContext
	for fault, found := range map[string]bool{
		"has a token":            *spec.AutomountServiceAccountToken,
		"shares a namespace":     spec.HostNetwork || spec.HostPID || spec.HostIPC,
		"may preempt a pod":      *spec.PreemptionPolicy != corev1.PreemptNever,
		"takes input":            len(wiper.Env)+len(wiper.EnvFrom) > 0 || slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.HostPath == nil }),
		"is privileged":          security.Privileged != nil || *security.AllowPrivilegeEscalation,
		"has other capabilities": fmt.Sprint(security.Capabilities.Drop, security.Capabilities.Add) != "[ALL] [SYS_CHROOT]",
		"idles on the host":      len(spec.Containers[0].VolumeMounts) > 0,
	} {
		if found {
			t.Errorf("the pod %s", fault)
		}
	}

	idle := env.Launch(sandbox.Command{Args: spec.Containers[0].Args, NoClusterFlags: true})
	env.Consistently(aWhile, func() error {
		if idle.Exited() {
			return errors.New("the main container ended; " + idle.Tail(5))
		}
		return nil
	})
}

func TestScrubbedMachinesAreWipedOnlyOnceTheNodeWipeIsOn(t *testing.T) {
	env := newEnv(t)
	aws := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 1, Policy: wiping}).Machines()[0]
	azure := azureMachines(env, 1, sandbox.Behavior{})[0]
	env.Azure.Change(azure.Name, func(s *azuresim.Settings) { s.Agent = azuresim.AgentAbsent })
	off := run(env, "--node-wipe=false")
	expectMessage(env, env.WaitFor(aws, record.Scrubbed, record.Blanked), "nodeWipe.enabled")
	expectMessage(env, env.WaitFor(azure, record.Skipped, record.NoGuestAgent), "nodeWipe.enabled")
	env.Eventually(func() error {
		if len(readLedger(env).Restarts) > 0 {
			return errors.New("the restart has not ended")
		}
		return nil
	})
	off.Kill()

	patches := nodePatches(env)
	dry := run(env, "--dry-run")
	env.WaitFor(azure, record.WouldScrub, record.Live)
	env.WaitFor(aws, record.WouldScrub, record.Live)
	if nodePatches(env) > patches || len(aws.Copies()) == 0 {
		t.Fatal("a node was touched")
	}
	dry.Kill()

	run(env)
	expectWiped(env, aws)
	expectWiped(env, azure)
	if stops := aws.VM().Stops; stops != 1 {
		t.Errorf("the VM was stopped %d times", stops)
	}
}

func TestOnlyAFewNodesAreWipedAtATime(t *testing.T) {
	const limit = 5
	env := newEnv(t)
	machines := azureMachines(env, limit+2, held)
	run(env)
	underWay := func() int {
		return len(slices.DeleteFunc(slices.Clone(machines), func(m *sandbox.Machine) bool { return !labelled(env, m) }))
	}
	expectLimit := func() error {
		if n := underWay(); n != limit {
			return fmt.Errorf("%d nodes are labelled, not %d", n, limit)
		}
		return nil
	}
	env.WaitForAll(machines[0].Pool, record.Waiting, record.Wiping)
	env.Eventually(expectLimit)
	reads := len(env.Azure.Gate().Calls())
	env.Consistently(aWhile, expectLimit)
	if n := len(env.Azure.Gate().Calls()) - reads; n > 0 {
		t.Errorf("waiting cost %d calls to the cloud", n)
	}

	machines[0].Pool.Behave(sandbox.Behavior{})
	for _, m := range machines {
		expectWiped(env, m)
	}
}

func TestAPodThatNeverStartsFailsWithItsCause(t *testing.T) {
	env := newEnv(t)
	m := azureMachines(env, 1, sandbox.Behavior{InitWaits: "ImagePullBackOff"})[0]
	first := run(env, "--node-wipe-timeout=2s")
	expectFailed(env, m, "ImagePullBackOff")

	first.Kill()
	m.Behave(sandbox.Behavior{})
	run(env)
	expectWiped(env, m)
}

func TestAWipeThatWouldNotLastIsRefused(t *testing.T) {
	env := newEnv(t)
	m := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 1, Policy: wiping}).Machines()[0]
	env.AWS.SetUserData(m.Name, "userData", nil)
	env.Must(sandbox.WriteFile(m.Disk(), "var/lib/cloud/instances/i-0123/datasource", "DataSourceConfigDrive: DataSourceConfigDrive [net,ver=2]\n"))
	run(env)

	expectFailed(env, m, "nothing was removed")
	if r := env.Record(m); len(m.Copies()) == 0 || r.Scrub == nil || r.Scrub.GuestWiped {
		t.Errorf("copies are in %q, and the record's scrub is %+v", m.Copies(), r.Scrub)
	}
}

func TestAWipeWaitsForCloudInit(t *testing.T) {
	env := newEnv(t)
	m := azureMachines(env, 1, sandbox.Behavior{})[0]
	const result = "run/cloud-init/result.json"
	env.Must(os.Remove(filepath.Join(m.Disk(), result)))
	run(env)

	pod := waitForPod(env, m)
	env.Consistently(aWhile, func() error {
		if r := env.Record(m); r.Reason != record.Wiping {
			return fmt.Errorf("after %+v the machine is %s/%s", pod.Status.InitContainerStatuses, r.State, r.Reason)
		}
		return nil
	})
	env.Must(sandbox.WriteFile(m.Disk(), result, "{}"))
	expectWiped(env, m)
}

func TestACloudWithoutADriverIsToldThatAWipeWouldNotLast(t *testing.T) {
	env := newEnv(t)
	m := azureMachines(env, 1, sandbox.Behavior{})[0]
	class := &machinev1.MachineClass{ObjectMeta: env.Named(m.Pool.Class)}
	env.Must(sandbox.Update(t.Context(), env.Control.Client, class, func(c *machinev1.MachineClass) { c.Provider = "OpenStack" }))
	run(env)
	expectMessage(env, env.WaitFor(m, record.Skipped, record.UnsupportedProvider), "would not last")
}

func TestAFullNodeLosesNoPodToTheWipe(t *testing.T) {
	env := newSerialEnv(t) // the cause is the cluster's latest warning
	m := azureMachines(env, 1, sandbox.Behavior{})[0]
	low := &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: env.Namespace}, Value: -1}
	env.Must(env.Target.Client.Create(t.Context(), low))
	pod := m.NewPod("batch")
	pod.Spec.PriorityClassName = low.Name
	env.Eventually(func() error { return env.Target.Client.Create(t.Context(), pod.DeepCopy()) })
	env.Must(sandbox.UpdateStatus(t.Context(), env.Target.Client, env.Node(m), func(node *corev1.Node) {
		node.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("1")
	}))
	run(env, "--node-wipe-timeout=2s")

	expectFailed(env, m, "Too many pods")
	env.Must(env.Target.Client.Get(t.Context(), client.ObjectKeyFromObject(pod), pod))
}
