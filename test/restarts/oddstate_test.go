package restarts

import (
	"fmt"
	"strings"
	"testing"
	"time"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

func TestOddMarksAndRecordsHoldNoSlot(t *testing.T) {
	b := newBench(t)
	b.start()
	cases := trials{}.atEach("marks emptied", []stage{atDrain, atBoot}, func(tr *trial, s stage) {
		release := tr.reach(s)
		tr.awaitPasses()
		tr.Must(tr.m.UpdateNode(tr.T.Context(), withAnnotation(record.MarksAnnotation, "")))
		release()
		tr.expect(endedWell)
	})
	for _, value := range []string{"", "false", `{"version":99}`} {
		cases["marks of "+value+" before a restart"] = func(tr *trial) {
			tr.Must(tr.m.UpdateNode(tr.T.Context(), withAnnotation(record.MarksAnnotation, value)))
			tr.optIn()
			tr.expect(endedWell)
		}
	}
	for _, restart := range []string{`{}`, `{"step":"Undo"}`, `{"step":"Start"}`, `{"step":"Nap","node":"elsewhere"}`} {
		cases["a record with the restart "+restart] = func(tr *trial) {
			onMachine(func(m *machinev1.Machine) {
				metav1.SetMetaDataAnnotation(&m.ObjectMeta, record.Annotation, fmt.Sprintf(`{"version":1,"state":"Restarting","instance":%q,"restart":%s}`, m.Spec.ProviderID, restart))
			})(tr)
			tr.expect(notOptedIn)
			tr.optIn()
			tr.expect(endedWell)
		}
	}
	b.try(t, cases)
}

func TestMarksThatNoProcessCouldReadAreReported(t *testing.T) {
	b := newBench(t)
	run, tr := b.start(), b.newTrial(t)
	release := tr.reach(atBoot)
	run.Kill()
	tr.Must(tr.m.UpdateNode(t.Context(), withAnnotation(record.MarksAnnotation, "")))
	release()
	b.start()
	// Nothing says any more whose these are.
	withCordon(true)(tr.node)
	withAnnotation(record.ScaleDownDisabled, "true")(tr.node)
	tr.expect(endedWell)
	tr.until("an Event names what is left", func() bool { return tr.announced("could not be read", "A cordon") })
}

func TestLimitHoldsWhenTheLedgerIsDeleted(t *testing.T) {
	env := newEnv(t)
	pool := newStuckPool(env, 3, 1)
	// With a slow poll the deletion is seen long before the restart puts its entry back.
	env.Run("--restart-poll-interval=1s")
	env.Eventually(func() error { return pool.taken(1) })
	for range 2 {
		env.Must(env.Control.Client.Delete(t.Context(), &corev1.ConfigMap{ObjectMeta: env.Named(ledger.Name)}))
		env.Eventually(func() error {
			if l := readLedger(env); len(l.Restarts) != 1 || !l.Restarting(pool.machines[0].NodeName) {
				return fmt.Errorf("the ledger lists %v", l.Restarts)
			}
			return nil
		})
		pool.expectTaken(1)
	}
	pool.stick(false)
	expectEndedWell(env, pool.machines[0], pool.before[0])
}

func TestAStoppedVMIsStartedWithoutThePayloadsSecret(t *testing.T) {
	b := newBench(t)
	run, tr := b.start(), b.newTrial(t)
	release := tr.reach(atStopping)
	run.Kill()
	b.Must(b.Control.Client.Delete(t.Context(), &corev1.Secret{ObjectMeta: b.Named(tr.m.Pool.UserDataSecret)}))
	release()
	b.start()
	tr.expect(endedWell)
}

func TestAScaleUpAndDownThatTakesOurMachineHaltsNothing(t *testing.T) {
	b := newBench(t)
	b.start()
	tr := b.newTrial(t)
	tr.reach(atBoot)
	for _, replicas := range []int32{2, 1} {
		onDeployment(func(d *machinev1.MachineDeployment) { d.Spec.Replicas = replicas })(tr)
	}
	tr.awaitPasses()
	tr.Must(tr.m.Delete(t.Context()))
	tr.awaitLedger(unlisted)
}

func TestALostNodeStaysFailedUntilItIsBack(t *testing.T) {
	b := newBench(t)
	b.start("--restart-timeout=1s")
	lost := func(meanwhile func(*trial), want ending) func(*trial) {
		return func(tr *trial) {
			comeBack := tr.behaving(sandbox.Behavior{StayDown: true})
			tr.optIn()
			tr.expect(endedBadly("within 1s", blanked, holdingPlace))
			meanwhile(tr)
			tr.caughtUp()
			tr.Consistently(500*time.Millisecond, func() error {
				if r := tr.Record(tr.m); r.Reason != record.RestartFailed || !strings.Contains(r.Message, "within 1s") {
					return fmt.Errorf("the record is %+v while the node is down", r.Outcome)
				}
				return nil
			})
			comeBack()
			tr.expect(want)
		}
	}
	b.try(t, trials{
		"through a resume":   lost((*trial).resume, endedWell),
		"through an opt-out": lost(onPolicy("mode", "disabled"), cameBackLate),
	})
}
