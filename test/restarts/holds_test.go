package restarts

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

func (tr *trial) setOnPool(policy sandbox.Policy) {
	tr.T.Helper()
	onDeployment(func(d *machinev1.MachineDeployment) { policy.Apply(&d.Spec.Template.Spec.NodeTemplateSpec.ObjectMeta) })(tr)
}

func (tr *trial) makeRisky() {
	tr.AWS.SetUserData(tr.m.Name, awssim.Slot, []byte("#cloud-boothook\n#!/bin/sh\necho again\n"))
}

func TestNewNodesKeepTheirWork(t *testing.T) {
	b := newBench(t)
	byDefault := slices.DeleteFunc(slices.Clone(sandboxtest.FastFlags), func(flag string) bool { return strings.Contains(flag, "min-age") })
	b.Launch(sandbox.Command{Args: slices.Concat([]string{"run", "--max-concurrent-restarts=100"}, byDefault)})
	b.try(t, trials{
		"it waits for a day, as all foresee": func(tr *trial) {
			pod := tr.pod("app")
			object, err := tr.m.Object(tr.T.Context())
			tr.Must(err)
			until := "until " + object.CreationTimestamp.Add(24*time.Hour).UTC().Format(time.RFC3339)
			tr.setOnPool(sandbox.Policy{"mode": "dry-run"})
			tr.expectNotBegun(ending{state: record.WouldScrub, reason: record.WithRestart, says: until})
			b.command(tr.T, until, "explain", tr.m.Name)
			tr.setOnPool(enforce)
			tr.expectNotBegun(waitingFor(record.TooYoung, until))
			tr.expectSpared(pod)
			tr.setOnPool(sandbox.Policy{"min-age": "0"})
			tr.expect(endedWell)
		},
		"time alone frees it": func(tr *trial) {
			tr.pod("app")
			tr.setOnPool(sandbox.Policy{"mode": "enforce", "min-age": "4s"})
			tr.expect(endedWell)
			object, err := tr.m.Object(tr.T.Context())
			tr.Must(err)
			if cordon := callsTo(tr.TargetProxy.Gate(), "patch nodes", tr.m.NodeName)[0]; cordon.At.Sub(object.CreationTimestamp.Time) < 4*time.Second {
				tr.T.Errorf("a machine of %s was cordoned at %s", object.CreationTimestamp, cordon.At)
			}
		},
		"not with nothing to evict": func(tr *trial) {
			tr.pod("daemon", staying, ownedBy("apps/v1", "DaemonSet"))
			tr.setOnPool(enforce)
			tr.expect(endedWell)
		},
		"not with risky userdata": func(tr *trial) {
			tr.pod("app")
			tr.makeRisky()
			tr.setOnPool(enforce)
			tr.expect(endedWell)
		},
		"not with mode set on the Machine": func(tr *trial) {
			tr.pod("app")
			tr.optIn()
			tr.expect(endedWell)
		},
	})
}

func TestRiskyMachinesGoFirst(t *testing.T) {
	b := newBench(t)
	b.editLedger(func(l *ledger.Ledger) { l.Pause(ledger.Operator, time.Now()) })
	b.Run()
	harmless, risky := b.newTrial(t), b.newTrial(t)
	risky.pod("app")
	risky.makeRisky()
	harmless.optIn()
	risky.optIn()
	b.expectOrder(risky, harmless)
}

func TestMCMMustBeAbleToHealTheMachine(t *testing.T) {
	b := benchOf(newEnv(t))
	others := b.Pool(sandbox.PoolSpec{Cloud: b.AWS, Name: "others", Size: 4}).Machines()
	b.spare = others[0]
	tr := b.newTrial(t)
	preserving := func(most int32) {
		onDeployment(func(d *machinev1.MachineDeployment) { d.Spec.AutoPreserveFailedMachineMax = most })(tr)
	}
	preserving(1)
	for _, m := range others[2:] {
		m.Behave(sandbox.Behavior{StayDown: true})
		b.AWS.Reboot(m.Name)
		tr.until("the node is down", func() bool { return !view.NodeOf(b.Node(m), "").Ready })
	}
	b.start()
	tr.optIn()
	tr.expectNotBegun(ending{state: record.Skipped, reason: record.NoReplacement, says: "autoPreserveFailedMachineMax"})

	preserving(0)
	tr.expectNotBegun(waitingFor(record.ClusterUnhealthy, ""))
	b.command(t, string(record.ClusterUnhealthy), "explain", tr.m.Name)
	others[2].Behave(sandbox.Behavior{})
	tr.expect(endedWell)
}

func TestAMissingRightMakesOnlyItsCheckUnknown(t *testing.T) {
	b := newBench(t)
	plain, stateful := b.newTrial(t), b.newTrial(t)
	b.Must(b.Deploy(t.Context(), sandbox.Workload{Name: "single", On: []*sandbox.Machine{plain.m}}))
	pod := stateful.pod("db", claiming)
	withRights := b.Exec("audit")
	grant := b.TargetProxy.Gate().Intercept(func(call sim.Call) sim.Fault {
		if strings.HasSuffix(call.Op, "/scale") || strings.HasPrefix(call.Op, "get persistentvolume") {
			return sim.Fault{Fail: sim.Deny}
		}
		return sim.Fault{}
	})
	without := b.Exec("audit")
	if output := strings.Join(strings.Fields(without.Stdout), " "); without.Code != withRights.Code || !strings.Contains(output, "get deployments/scale, get persistentvolumeclaims") {
		t.Errorf("with the rights audit ended with %d, and without them:\n%+v", withRights.Code, without)
	}
	b.command(t, "lacks: get deployments/scale.", "explain", plain.m.Name)

	run := b.start()
	stateful.optIn()
	stateful.expectNotBegun(waitingFor(record.NoRoom, "get persistentvolumeclaims"))
	stateful.expectSpared(pod)
	plain.optIn()
	plain.expect(endedWell)
	if !strings.Contains(run.Stdout()+run.Stderr(), `"missing":["get deployments/scale"]`) {
		t.Errorf("the log does not name the right:\n%s", run.Tail(20))
	}
	grant()
	stateful.expect(endedWell)
}

// A namespace of more than one page is not read whole, so siblings are found by their owner's selector, or page by page.
func TestReplicasAreFoundInALargeNamespace(t *testing.T) {
	b := newBench(t)
	for i := range cluster.PageSize {
		filler := b.spare.NewPod(fmt.Sprint("a-filler-", i))
		filler.Spec.NodeName, filler.Spec.SchedulerName = "", "none"
		b.Must(b.Target.Client.Create(t.Context(), filler))
	}
	pinned, operated, whole := b.newTrial(t), b.newTrial(t), b.newTrial(t)
	b.Must(b.Deploy(t.Context(),
		sandbox.Workload{Name: "pinned", On: []*sandbox.Machine{pinned.m, pinned.m}, Edits: []sandbox.PodEdit{sandbox.Selecting(sandbox.PoolLabel, pinned.m.Pool.Name)}},
		sandbox.Workload{Name: "whole", On: []*sandbox.Machine{whole.m, b.spare}}))
	ofCluster := func(pod *corev1.Pod) { ownedBy("example.com/v1", "Cluster")(pod); pod.OwnerReferences[0].Name = "db" }
	operated.pod("primary", ofCluster)
	standby := b.spare.NewPod("standby")
	ofCluster(standby)
	standby.Labels[sandbox.IgnoredPodLabel] = "true"
	b.Must(b.Target.Client.Create(t.Context(), standby))
	whole.pod("odd", func(pod *corev1.Pod) { pod.OwnerReferences[0].Name = "no/such name" })

	b.start()
	for _, tr := range []*trial{pinned, operated, whole} {
		tr.optIn()
	}
	pinned.expectNotBegun(waitingFor(record.NoRoom, "does not match its node selector"))
	operated.expectNotBegun(waitingFor(record.DrainBlocked, "is the last ready replica of Cluster.example.com"))
	whole.expect(endedWell)
}
