package restarts

import (
	"testing"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

// recreate makes the Machine anew from a backup, as a control plane migration does.
func (tr *trial) recreate(backup *machinev1.Machine) {
	tr.T.Helper()
	ctx := tr.T.Context()
	tr.Must(tr.Control.Client.Delete(ctx, backup))
	restored := &machinev1.Machine{ObjectMeta: tr.Named(backup.Name), Spec: backup.Spec}
	restored.Labels, restored.Annotations = backup.Labels, backup.Annotations
	tr.Must(tr.Control.Client.Create(ctx, restored))
	tr.Must(tr.m.SetPhase(ctx, machinev1.MachineRunning))
}

func TestOldRecordsBroughtBackCauseNoSecondRestart(t *testing.T) {
	b := newBench(t)
	run := b.start()
	all := b.holdAt(everyStage...)
	oldLedger, backups := readLedger(b.Env), map[*trial]*machinev1.Machine{}
	for _, h := range all {
		backups[h.trial] = b.Object(h.m)
		h.release()
	}
	for _, h := range all {
		h.expect(endedWell)
	}

	for i, entries := range []map[string]ledger.Entry{{}, oldLedger.Restarts} {
		run.Kill()
		b.editLedger(func(l *ledger.Ledger) { l.Restarts = entries })
		checks := make([]func(), len(all))
		for j, h := range all {
			h.recreate(backups[h.trial])
			pod := h.pod("since-" + string(rune('a'+i)))
			checks[j] = func() {
				h.WaitFor(h.m, record.Scrubbed, "")
				want := endedWell
				want.reason = h.Record(h.m).Reason // one from before the stop cannot know who cleaned the VM
				h.expect(want)
				h.expectSpared(pod)
			}
		}
		run = b.start()
		for _, check := range checks {
			check()
		}
	}
}

func TestOldIntentToStopIsNotActedOn(t *testing.T) {
	b := newBench(t)
	run := b.start()
	// One restart was undone, and its node has new pods. The other ended, and someone has stopped its VM since.
	undone, parked := b.newTrial(t), b.newTrial(t)
	release := undone.reach(atStop)
	finish := parked.reach(atStopping)
	oldLedger, backups := readLedger(b.Env), []*machinev1.Machine{b.Object(undone.m), b.Object(parked.m)}
	undone.set(sandbox.Policy{"mode": "disabled"})
	undone.expect(notOptedIn)
	release()
	finish()
	parked.expect(endedWell)

	run.Kill()
	pod := undone.pod("new", ownerless)
	b.AWS.Stop(parked.m.Name)
	parked.until("its node is down", func() bool { return len(b.Node(parked.m).Spec.Taints) > 0 && parked.m.VM().Power == cloud.Stopped })
	starts := len(callsTo(b.AWS.Gate(), "StartInstances", parked.m.Name))
	undone.recreate(backups[0])
	parked.recreate(backups[1])
	b.editLedger(func(l *ledger.Ledger) { l.Restarts = oldLedger.Restarts })
	b.start("--restart-timeout=1s")

	undone.expect(waitingFor(record.DrainBlocked, pod.Name))
	undone.expectSpared(pod)
	parked.awaitLedger(holdingPlace)
	b.Must(parked.vmIs(ending{power: cloud.Stopped, stops: 2, content: blanked}))
	if now := len(callsTo(b.AWS.Gate(), "StartInstances", parked.m.Name)); now != starts {
		t.Error("a VM that someone else stopped was started")
	}
}

// In a migration the Machines go without their VMs, so these must still be started.
func TestMachineThatVanishesWithoutItsVM(t *testing.T) {
	b := newBench(t)
	b.start()
	b.try(t, trials{}.atEach("vanished", append([]stage{atDrain}, stagesWhileDown...), func(tr *trial, s stage) {
		release := tr.reach(s)
		tr.Must(tr.Control.Client.Delete(tr.T.Context(), &machinev1.Machine{ObjectMeta: metav1.ObjectMeta{Namespace: tr.Namespace, Name: tr.m.Name}}))
		tr.caughtUp()
		want := calledOff(s, ending{}, true)
		if want.content != nil || s.name == atStopping.name {
			release()
		}
		tr.awaitLedger(afterDeletion(s))
		tr.Must(tr.vmIs(want))
		tr.Eventually(func() error { return nodeAsItWas(tr.T.Context(), tr.m, tr.node) })
	}))
}
