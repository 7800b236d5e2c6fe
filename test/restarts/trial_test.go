package restarts

import (
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

const (
	// staysLabel marks the pods that may be on a node when it is stopped.
	staysLabel   = "restarts.test/stays"
	trialsAtOnce = 5
	// spares keep the nodes that are down at once, at most nine, under 60% of the cluster.
	spares = 7
)

// bench is one Env and one controller, which many trials share.
type bench struct {
	*sandboxtest.Env
	// spare makes room for evicted pods, and is never restarted.
	spare *sandbox.Machine
	// line bounds the trials that wait to be admitted, which happens one at a time.
	line   chan struct{}
	serial atomic.Int32
	pinged sync.Mutex
}

func newBench(t *testing.T) *bench {
	t.Helper()
	b := benchOf(newEnv(t))
	b.spare = b.Pool(sandbox.PoolSpec{Cloud: b.AWS, Name: "spare", Size: spares}).Machines()[0]
	return b
}

func benchOf(env *sandboxtest.Env) *bench { return &bench{Env: env, line: make(chan struct{}, 3)} }

// start runs a controller under which no trial waits for another.
func (b *bench) start(flags ...string) *sandbox.Scrubber {
	b.T.Helper()
	return b.Run(append([]string{"--max-concurrent-restarts=100", "--restart-poll-interval=200ms"}, flags...)...)
}

// on returns the Env for a subtest.
func (b *bench) on(t testing.TB) *sandboxtest.Env { return &sandboxtest.Env{Env: b.Env.Env, T: t} }

// trials holds subtests by name.
type trials map[string]func(*trial)

// try runs each case on a machine of its own. They are not parallel tests, whose few slots suit work and not waiting.
func (b *bench) try(t *testing.T, cases trials) {
	var group errgroup.Group
	group.SetLimit(trialsAtOnce)
	for name, run := range cases {
		group.Go(func() error {
			t.Run(name, func(t *testing.T) {
				tr := b.newTrial(t)
				run(tr)
				tr.Must(tr.m.Delete(t.Context())) // its heartbeats would slow the others
			})
			return nil
		})
	}
	b.Must(group.Wait())
}

// trial is one machine in a pool of its own, not yet opted in.
type trial struct {
	*sandboxtest.Env
	bench *bench
	m     *sandbox.Machine
	// node has the marks that the Node must end with.
	node *corev1.Node
	// stopped remembers a stop, even once the VM is gone.
	stopped atomic.Bool
}

func (b *bench) newTrial(t testing.TB) *trial {
	t.Helper()
	pool := b.on(t).Pool(sandbox.PoolSpec{
		Cloud: b.AWS, Name: fmt.Sprint("pool", b.serial.Add(1)), Size: 1, Credentials: b.AWS.NewCredentials(awssim.DefaultAccount),
	})
	return b.trialOf(t, pool.Machines()[0])
}

// trialOf also watches that the machine is stopped only when its node is empty.
func (b *bench) trialOf(t testing.TB, m *sandbox.Machine) *trial {
	t.Helper()
	tr := &trial{Env: b.on(t), bench: b, m: m}
	tr.node = tr.Node(m)
	b.AWS.OnPower(func(vm sim.VM) {
		if vm.Name == m.Name && vm.Stops > 0 {
			tr.stopped.Store(true)
		}
	})
	var misdeed atomic.Pointer[error]
	t.Cleanup(func() {
		if err := misdeed.Load(); err != nil {
			t.Error(*err)
		}
	})
	tr.onCloud("StopInstances", func() sim.Fault {
		if err := tr.drained(); err != nil && t.Context().Err() == nil {
			misdeed.Store(&err)
		}
		return sim.Fault{}
	})
	return tr
}

func (tr *trial) drained() error {
	pods, err := tr.pods()
	for _, pod := range pods {
		if _, stays := pod.Labels[staysLabel]; !stays {
			return fmt.Errorf("a stop was sent with pod %s on the node", pod.Name)
		}
	}
	return err
}

func (tr *trial) pods() ([]corev1.Pod, error) {
	var list corev1.PodList
	err := tr.Target.Client.List(tr.T.Context(), &list, client.InNamespace(tr.Namespace), client.MatchingFields{"spec.nodeName": tr.m.NodeName})
	return list.Items, err
}

// onCloud applies a fault to the real calls of one kind about the VM.
func (tr *trial) onCloud(op string, fault func() sim.Fault) {
	tr.intercept(tr.AWS.Gate(), op, tr.m.Name, fault)
}

func (tr *trial) intercept(gate *sim.Gate, op, target string, fault func() sim.Fault) (remove func()) {
	remove = gate.Intercept(func(call sim.Call) sim.Fault {
		if call.Op != op || call.Target != target || call.DryRun {
			return sim.Fault{}
		}
		return fault()
	})
	tr.T.Cleanup(remove)
	return remove
}

// justBefore runs act once, before the first such call takes effect.
func (tr *trial) justBefore(gate *sim.Gate, op, target string, fault sim.Fault, act func() error) {
	var done atomic.Bool
	tr.intercept(gate, op, target, func() sim.Fault {
		if done.Swap(true) {
			return sim.Fault{}
		}
		if err := act(); err != nil {
			tr.T.Error(err)
		}
		return fault
	})
}

func callsTo(gate *sim.Gate, op, target string) []sim.Call {
	return sandboxtest.Calls(gate, func(call sim.Call) bool { return call.Op == op && call.Target == target && !call.DryRun })
}

// awaitCalls waits for n more real calls of one kind.
func (tr *trial) awaitCalls(gate *sim.Gate, op, target string, n int) {
	tr.T.Helper()
	want := len(callsTo(gate, op, target)) + n
	tr.until(op+" is called again", func() bool { return len(callsTo(gate, op, target)) >= want })
}

// awaitPasses waits until the restart has looked at the Node a few more times, and so has had its chance to go on.
func (tr *trial) awaitPasses() {
	tr.T.Helper()
	tr.awaitCalls(tr.TargetProxy.Gate(), "get nodes", tr.m.NodeName, 3)
}

func (tr *trial) until(what string, holds func() bool) {
	tr.T.Helper()
	err := sandbox.Until(tr.T.Context(), func() error {
		if holds() {
			return nil
		}
		return fmt.Errorf("until %s", what)
	})
	if err != nil {
		r, _ := tr.m.Record(tr.T.Context())
		tr.T.Fatalf("%v; the record of %s is %+v", err, tr.m.Name, r)
	}
}

// awaitMessage waits until the record says the text.
func (tr *trial) awaitMessage(text string) {
	tr.T.Helper()
	tr.until("the record says "+text, func() bool { return strings.Contains(tr.Record(tr.m).Message, text) })
}

// caughtUp returns once the controller has seen every earlier change of a Machine, since one watch brings them all in order.
func (tr *trial) caughtUp() {
	tr.T.Helper()
	b := tr.bench
	b.pinged.Lock()
	defer b.pinged.Unlock()
	ping := fmt.Sprint("ping-", b.serial.Add(1))
	tr.Must(setPolicy(tr.T.Context(), b.spare, sandbox.Policy{"mode": ping}))
	tr.until("the controller has caught up", func() bool { return strings.Contains(tr.Record(b.spare).Message, ping) })
}

func (tr *trial) optIn() {
	tr.T.Helper()
	optIn(tr.Env, tr.m)
}

func (tr *trial) set(policy sandbox.Policy) {
	tr.T.Helper()
	tr.Must(setPolicy(tr.T.Context(), tr.m, policy))
}

func (tr *trial) setVM(edit func(*awssim.Settings)) { tr.AWS.Set(tr.m.Name, edit) }

// editNode makes a third party's change, which must outlast the restart.
func (tr *trial) editNode(edit func(*corev1.Node)) {
	tr.T.Helper()
	tr.Must(tr.m.UpdateNode(tr.T.Context(), edit))
	edit(tr.node)
}

// name makes a name that no other trial of the bench has.
func (tr *trial) name(short string) string { return tr.m.Name + "-" + short }

func (tr *trial) pod(short string, edits ...func(*corev1.Pod)) *corev1.Pod {
	tr.T.Helper()
	return tr.Pod(tr.m, tr.name(short), edits...)
}

// command runs the binary, and expects that it succeeds and prints the text.
func (b *bench) command(t testing.TB, prints string, args ...string) {
	t.Helper()
	if result := b.on(t).Exec(args...); result.Code != 0 || !strings.Contains(result.Stdout, prints) {
		t.Fatalf("%v: got %+v, want success and %q", args, result, prints)
	}
}

func (tr *trial) resume() {
	tr.T.Helper()
	tr.bench.command(tr.T, "may restart again", "resume", tr.m.Pool.Name)
}

// atEach adds a case for each of the stages.
func (cases trials) atEach(what string, stages []stage, run func(*trial, stage)) trials {
	cases = maps.Clone(cases)
	for _, s := range stages {
		cases[what+" "+s.name] = func(tr *trial) { run(tr, s) }
	}
	return cases
}

func hasOurMarks(node *corev1.Node) bool {
	_, annotated := node.Annotations[record.MarksAnnotation]
	return annotated || hasOurTaint(node)
}
