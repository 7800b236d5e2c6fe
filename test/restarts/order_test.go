package restarts

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// expectOrder lifts the pause once all are in line, and expects that they are restarted in that order.
func (b *bench) expectOrder(order ...*trial) {
	b.T.Helper()
	var want, got []string
	for _, tr := range order {
		// A record may be from an earlier process, and a new message for each holder shows that this one has the machine in line.
		holder := fmt.Sprint("holder-", b.serial.Add(1))
		b.editLedger(func(l *ledger.Ledger) { l.Pause(ledger.Holder(holder), time.Now()) })
		tr.awaitMessage(holder)
		want = append(want, tr.m.Name)
	}
	b.editLedger(func(l *ledger.Ledger) { clear(l.Pauses) })
	for _, tr := range order {
		tr.expect(endedWell)
	}
	for _, call := range sandboxtest.Calls(b.AWS.Gate(), func(call sim.Call) bool { return call.Op == "StopInstances" && call.Write }) {
		got = append(got, call.Target)
	}
	if !slices.Equal(slices.Compact(got), want) {
		b.T.Errorf("the stops were in the order %v, want %v", got, want)
	}
}

func (b *bench) editLedger(edit func(*ledger.Ledger)) {
	b.T.Helper()
	_, err := ledgerStore(b.Env).Update(b.T.Context(), func(l *ledger.Ledger) error { edit(l); return nil })
	b.Must(err)
}

func TestFewestPodsGoFirst(t *testing.T) {
	b := newBench(t)
	b.editLedger(func(l *ledger.Ledger) { l.Pause(ledger.Operator, time.Now()) })
	b.Run()
	two, none, one := b.newTrial(t), b.newTrial(t), b.newTrial(t)
	two.pod("a")
	two.pod("b")
	one.pod("a")
	for _, name := range []string{"a", "b", "c"} {
		none.pod(name, staying, ownedBy("apps/v1", "DaemonSet"))
	}
	for _, tr := range []*trial{two, none, one} {
		tr.optIn()
	}
	b.expectOrder(none, one, two)
}

func TestCriticalPodsGoLateAndOurOwnLast(t *testing.T) {
	b := newBench(t)
	tr := b.newTrial(t)
	// By name, and so in a list, they are in the opposite order.
	order := []*corev1.Pod{tr.pod("z"), tr.pod("m", func(pod *corev1.Pod) { pod.Spec.PriorityClassName = "system-cluster-critical" }), tr.pod("a")}
	tr.m.Behave(sandbox.Behavior{StuckPods: true})
	run := b.Launch(sandbox.Command{
		Args: slices.Concat([]string{"run"}, sandboxtest.FastFlags), Env: []string{"POD_NAMESPACE=" + b.Namespace, "POD_NAME=" + order[2].Name},
	})
	tr.optIn()

	for i, pod := range order {
		tr.until(pod.Name+" is evicted", func() bool { return tr.evicted(pod) })
		tr.awaitPasses()
		tr.expectSpared(order[i+1:]...)
		if pod == order[2] {
			state, err := run.Terminate(t.Context())
			if b.Must(err); !state.Success() {
				t.Errorf("the evicted controller ended with %s", state)
			}
		}
		tr.Must(tr.Target.Client.Delete(t.Context(), pod, client.GracePeriodSeconds(0)))
	}
	tr.Must(tr.vmIs(ending{}))
	b.start()
	tr.expect(endedWell)
}

func TestDrainThatTimesOutIsUndoneAndGoesLast(t *testing.T) {
	b := newBench(t)
	budgeted, attached, slow := b.newTrial(t), b.newTrial(t), b.newTrial(t)
	app := budgeted.name("web")
	budgeted.pod("web-0", ofApp(app))
	survivor := budgeted.pod("web-1", ofApp(app))
	budgeted.budget("budget", app, 1, 2)
	detach := attached.stuckVolume()
	atDrain.hold(slow)
	causes := map[*trial]string{
		budgeted: survivor.Name + " cannot be evicted without breaking its disruption budget",
		attached: "volume kubernetes.io/csi/disk.sandbox.test^" + attached.name("db") + " is still attached",
		slow:     slow.name("slow") + " has not left the node",
	}
	// The short timeout comes with a second process, so that a slow machine cannot cut a drain short.
	run := b.start()
	for tr, cause := range causes {
		tr.optIn()
		tr.awaitMessage(cause)
	}
	run.Kill()
	const timeout = 2 * time.Second
	time.Sleep(timeout)
	run = b.start("--drain-timeout=" + timeout.String())
	for tr, cause := range causes {
		// The record may have moved on, since the backoff is as short as the timeout.
		tr.until("the undo is announced", func() bool { return tr.announced("The drain was undone after 2s: ", cause) })
		tr.expect(waitingFor(record.DrainBlocked, ""))
	}
	budgeted.expectSpared(survivor)

	first := slow.Record(slow.m)
	var second *record.Record
	slow.until("a second drain has timed out", func() bool { second = slow.Record(slow.m); return second.DrainFailures > first.DrainFailures })
	if began := callsTo(b.TargetProxy.Gate(), "patch nodes", slow.m.NodeName); !slices.ContainsFunc(began, func(call sim.Call) bool { return call.At.After(first.NotBefore) }) ||
		second.NotBefore.Sub(first.NotBefore) < 3*timeout {
		t.Errorf("the backoffs ended at %s and %s: want a drain after the first, and a second that is twice as long", first.NotBefore, second.NotBefore)
	}

	// The machine that timed out has no pod left, and still goes after one that has.
	for _, tr := range []*trial{budgeted, slow} {
		tr.set(sandbox.Policy{"mode": "disabled"})
		tr.expect(notOptedIn)
	}
	b.command(t, "No restart is under way", "pause", "--wait")
	run.Kill()
	detach()
	attached.awaitVolumes(0)
	fresh := b.newTrial(t)
	fresh.pod("app")
	fresh.optIn()
	b.Run()
	time.Sleep(time.Until(attached.Record(attached.m).NotBefore))
	b.expectOrder(fresh, attached)
}
