package restarts

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

// standing is what the ledger says of a machine.
type standing string

const (
	unlisted       standing = ""
	underWay       standing = "under way"
	halting        standing = "halting its pool"
	holdingPlace   standing = "halting its pool and holding a place"
	haltingAlready standing = "under way and halting its pool"
)

// ending is all that a restart leaves behind. The Node must always be as it was.
type ending struct {
	// state is empty for no record. says is a part of its message.
	state  record.State
	reason record.Reason
	says   string
	// power is Running by default.
	power cloud.Power
	stops int
	// content is the VM's userdata, or nil for the original.
	content *string
	ledger  standing
}

var (
	blanked    = new("")
	endedWell  = ending{state: record.Scrubbed, reason: record.Blanked, stops: 1, content: blanked}
	notOptedIn = ending{}
)

func waitingFor(reason record.Reason, says string) ending {
	return ending{state: record.Waiting, reason: reason, says: says}
}

func endedBadly(says string, content *string, ledger standing) ending {
	return ending{state: record.Failed, reason: record.RestartFailed, says: says, stops: 1, content: content, ledger: ledger}
}

// expect waits for the ending, and checks that no removal was ever claimed that did not happen.
func (tr *trial) expect(want ending) {
	tr.T.Helper()
	// In this order, since the first costs no request.
	err := sandbox.Until(tr.T.Context(), func() error {
		if err := tr.vmIs(want); err != nil {
			return err
		}
		if err := tr.recordIs(want); err != nil {
			return err
		}
		return errors.Join(tr.ledgerIs(want.ledger), nodeAsItWas(tr.T.Context(), tr.m, tr.node))
	})
	if err != nil {
		tr.T.Fatal(errors.Join(err, tr.recordIs(want)))
	}
	if want.content == nil && tr.announced(string(record.Scrubbed)+":") {
		tr.T.Errorf("an Event says that %s was scrubbed", tr.m.Name)
	}
}

func (tr *trial) recordIs(want ending) error {
	r, err := tr.m.Record(tr.T.Context())
	if err == nil && (r.State != want.state || r.Reason != want.reason || !strings.Contains(r.Message, want.says)) {
		err = fmt.Errorf("machine %s is %s/%s (%s), want %s/%s (%s)", tr.m.Name, r.State, r.Reason, r.Message, want.state, want.reason, want.says)
	}
	return err
}

func (tr *trial) vmIs(want ending) error {
	vm, power, content := tr.m.VM(), cmp.Or(want.power, cloud.Running), tr.m.UserData
	if want.content != nil {
		content = []byte(*want.content)
	}
	got := vm.UserData[awssim.Slot]
	if vm.Power == power && vm.Stops == want.stops && bytes.Equal(got, content) {
		return nil
	}
	err := fmt.Errorf("the VM of %s is %s after %d stops with %d bytes of userdata, want %s, %d and %d", vm.Name, vm.Power, vm.Stops, len(got), power, want.stops, len(content))
	if vm.Stops > want.stops {
		return sandbox.Final(err)
	}
	return err
}

func (tr *trial) ledgerIs(want standing) error {
	l, err := ledgerStore(tr.Env).Get(tr.T.Context())
	if err != nil {
		return err
	}
	got := unlisted
	entry, listed := l.Restarts[tr.m.Name]
	switch halt, halted := l.Halts[tr.m.Name]; {
	case halted && halt.Pool != tr.m.Pool.Name:
		return fmt.Errorf("machine %s halts pool %s, which is not its own", tr.m.Name, halt.Pool)
	case halted && listed:
		got = haltingAlready
	case listed:
		got = underWay
	case halt.HoldsSlot:
		got = holdingPlace
	case halted:
		got = halting
	}
	if got != want {
		return fmt.Errorf("the ledger has %s as %q, want %q (%+v, %+v)", tr.m.Name, got, want, entry, l.Halts[tr.m.Name])
	}
	return nil
}

func (tr *trial) awaitLedger(want standing) {
	tr.T.Helper()
	tr.Eventually(func() error { return tr.ledgerIs(want) })
}

// announced reports whether an Event about the Machine has all the texts.
func (tr *trial) announced(texts ...string) bool {
	tr.T.Helper()
	var events corev1.EventList
	tr.Must(tr.Control.Client.List(tr.T.Context(), &events, client.InNamespace(tr.Namespace), client.MatchingFields{"involvedObject.name": tr.m.Name}))
	return slices.ContainsFunc(events.Items, func(event corev1.Event) bool {
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(event.Message, text) })
	})
}

// evicted reports whether that very pod is gone or going.
func (tr *trial) evicted(pod *corev1.Pod) bool {
	tr.T.Helper()
	var now corev1.Pod
	err := tr.Target.Client.Get(tr.T.Context(), client.ObjectKeyFromObject(pod), &now)
	tr.Must(client.IgnoreNotFound(err))
	return apierrors.IsNotFound(err) || now.UID != pod.UID || now.DeletionTimestamp != nil
}

func (tr *trial) expectSpared(pods ...*corev1.Pod) {
	tr.T.Helper()
	for _, pod := range pods {
		if tr.evicted(pod) {
			tr.T.Errorf("pod %s was evicted", pod.Name)
		}
	}
}

// expectNotBegun is expect for a machine whose Node was never touched.
func (tr *trial) expectNotBegun(want ending) {
	tr.T.Helper()
	tr.expect(want)
	if patches := callsTo(tr.TargetProxy.Gate(), "patch nodes", tr.m.NodeName); len(patches) > 0 {
		tr.T.Errorf("the Node of %s was patched %d times", tr.m.Name, len(patches))
	}
}
