package restarts

import (
	"fmt"
	"sync"
	"testing"
	"time"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

// afterDeletion is how the ledger lists a machine that someone removed by hand at the stage.
func afterDeletion(s stage) standing {
	if s.stopped && s.step != record.Undo {
		return halting
	}
	return unlisted
}

// The cases share one MCM, and their machines are born together, since a birth is slow.
func TestWithMCM(t *testing.T) {
	b := benchOf(newEnvWith(t, sandbox.Options{MCM: true, MCMFlags: []string{"--machine-health-timeout=2s", "--kube-api-qps=200", "--kube-api-burst=200"}}))
	// Only an impatient pool has the flag's health timeout.
	addPool := func(impatient bool) *sandbox.Pool {
		pool, err := b.AddPool(t.Context(), sandbox.PoolSpec{Cloud: b.AWS, Name: fmt.Sprint("pool", b.serial.Add(1)), Size: 1, Edit: func(d *machinev1.MachineDeployment) {
			if !impatient {
				d.Spec.Template.Spec.MachineConfiguration = &machinev1.MachineConfiguration{MachineHealthTimeout: &metav1.Duration{Duration: time.Hour}}
			}
		}})
		b.Must(err)
		return pool
	}
	born := func(t *testing.T, pool *sandbox.Pool) *trial {
		if err := pool.WaitRunning(t.Context()); err != nil {
			t.Fatal(err)
		}
		return b.trialOf(t, pool.Machines()[0])
	}
	const replaced = "a node that never comes back is replaced before our timeout"
	cases := trials{
		replaced:                                replacedUnderOurEyes,
		"a machine that MCM saw away is kept":   keptByMCM,
		"a rollout begins during the drain":     rolledOut,
		"a rollout removes the stopped machine": rolledAway,
	}.
		atEach("deleted", everyStage, deletedByHand).
		atEach("scaled down", []stage{atDrain, atStopping, atStart, atBoot}, scaledDown)
	unseenPool, spare, pools := addPool(true), addPool(false), map[string]*sandbox.Pool{}
	for name := range cases {
		pools[name] = addPool(name == replaced)
	}
	b.spare = born(t, spare).m

	const slowPoll = "--restart-poll-interval=300ms"
	run, unseen := b.start(slowPoll), born(t, unseenPool)
	// The node stays Ready for the time being, so that MCM does nothing before the process has ended.
	unseen.m.Behave(sandbox.Behavior{StayDown: true, Seamless: true})
	unseen.optIn()
	unseen.WaitFor(unseen.m, record.Restarting, record.WaitForNode)
	run.Kill()
	unseen.m.Behave(sandbox.Behavior{StayDown: true})
	unseen.awaitFailure()
	unseen.awaitRemoval()
	b.start(slowPoll)

	var group sync.WaitGroup
	defer group.Wait()
	for name, run := range cases {
		group.Go(func() { t.Run(name, func(t *testing.T) { run(born(t, pools[name])) }) })
	}
	t.Run("a node that never comes back is replaced while we are down", func(t *testing.T) {
		successorIsNotStopped(&trial{Env: b.on(t), bench: b, m: unseen.m})
	})
}

// awaitFailure has MCM look at its health timeout, until it gives the machine up.
func (tr *trial) awaitFailure() {
	tr.T.Helper()
	var nudged time.Time
	tr.until("MCM gives the machine up", func() bool {
		if time.Since(nudged) > time.Second {
			nudged = time.Now()
			tr.Must(client.IgnoreNotFound(tr.m.NudgeMCM(tr.T.Context())))
		}
		object, err := tr.m.Object(tr.T.Context())
		return apierrors.IsNotFound(err) || object.DeletionTimestamp != nil
	})
}

func (tr *trial) awaitRemoval() {
	tr.T.Helper()
	tr.until("MCM has removed the Machine, its VM and its Node", func() bool {
		_, machineErr := tr.m.Object(tr.T.Context())
		_, nodeErr := tr.m.Node(tr.T.Context())
		return apierrors.IsNotFound(machineErr) && apierrors.IsNotFound(nodeErr) && tr.m.VM().Power == cloud.Terminated
	})
}

func replacedUnderOurEyes(tr *trial) {
	tr.m.Behave(sandbox.Behavior{StayDown: true})
	tr.optIn()
	tr.until("the VM is stopped", func() bool { return len(callsTo(tr.AWS.Gate(), "StopInstances", tr.m.Name)) > 0 })
	tr.awaitFailure()
	successorIsNotStopped(tr)
}

func successorIsNotStopped(tr *trial) {
	tr.awaitRemoval()
	tr.awaitLedger(holdingPlace)
	tr.Must(tr.m.Pool.WaitRunning(tr.T.Context()))
	successor := tr.bench.trialOf(tr.T, tr.m.Pool.Machines()[0])
	successor.optIn()
	successor.expectNotBegun(waitingFor(record.PoolHalted, tr.m.Name))
	tr.Must(tr.ledgerIs(holdingPlace))
}

func keptByMCM(tr *trial) {
	release := tr.reach(atBoot)
	tr.until("MCM misses the node", func() bool { return tr.Object(tr.m).Status.CurrentStatus.Phase == machinev1.MachineUnknown })
	release()
	tr.expect(endedWell)
	if phase := tr.Object(tr.m).Status.CurrentStatus.Phase; phase != machinev1.MachineRunning {
		tr.T.Errorf("the restart ended with the Machine %s", phase)
	}
}

// expectRemoved expects that the restart gives way to MCM's deletion, at a stage that it is still held at.
func (tr *trial) expectRemoved(s stage, release func(), want standing) {
	tr.T.Helper()
	tr.awaitLedger(want)
	release()
	tr.awaitRemoval()
	tr.Must(tr.ledgerIs(want))
	if s.stopped != tr.stopped.Load() {
		tr.T.Errorf("the VM was stopped: %t, want %t", tr.stopped.Load(), s.stopped)
	}
}

func deletedByHand(tr *trial, s stage) {
	// A successor is of no interest here, and one that never registers costs least.
	tr.m.Pool.Behave(sandbox.Behavior{Hold: []sandbox.Step{sandbox.Register}})
	tr.m.Behave(sandbox.Behavior{})
	release := tr.reach(s)
	tr.Must(tr.m.Delete(tr.T.Context()))
	tr.expectRemoved(s, release, afterDeletion(s))
}

func scaledDown(tr *trial, s stage) {
	release := tr.reach(s)
	tr.Must(tr.m.Pool.Scale(tr.T.Context(), 0))
	tr.expectRemoved(s, release, unlisted)
}

func (tr *trial) beginRollout() {
	tr.T.Helper()
	ctx, pool, class := tr.T.Context(), tr.m.Pool, &machinev1.MachineClass{}
	tr.Must(tr.Control.Client.Get(ctx, client.ObjectKey{Namespace: tr.Namespace, Name: pool.Class}, class))
	class.ObjectMeta = tr.Named(pool.Class + "-next")
	tr.Must(tr.Control.Client.Create(ctx, class))
	tr.Must(pool.Update(ctx, func(d *machinev1.MachineDeployment) { d.Spec.Template.Spec.Class.Name = class.Name }))
}

func rolledAway(tr *trial) {
	release := tr.reach(atStart)
	tr.beginRollout()
	tr.expectRemoved(atStart, release, unlisted)
}

func rolledOut(tr *trial) {
	// The rollout lasts for as long as the new machine does not join.
	tr.m.Pool.Behave(sandbox.Behavior{Hold: []sandbox.Step{sandbox.Register}})
	tr.reach(atDrain)
	tr.beginRollout()
	tr.WaitFor(tr.m, record.Waiting, record.PoolRolling)
	tr.awaitLedger(unlisted)
	tr.until("the Node has MCM's marks, and none of ours", func() bool {
		node := tr.Node(tr.m)
		return !hasOurMarks(node) && !node.Spec.Unschedulable && len(marksOf(node).Taints) == 1 &&
			node.Annotations[record.ScaleDownDisabled] == "true" && node.Annotations[record.ScaleDownDisabledByMCM] == "true"
	})
	tr.Must(tr.vmIs(ending{}))
}
