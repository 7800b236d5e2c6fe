package workloads

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

var (
	enforce        = sandbox.Policy{"mode": "enforce"}
	acceptDowntime = sandbox.Policy{"accept-risks": "downtime"}
	neverReady     = sandbox.PodBehavior{StartTime: sandbox.Never}
	neverGone      = sandbox.PodBehavior{EndTime: sandbox.Never}
)

// aWhile is how long a test watches for what must not happen. It is ten of the controller's polls.
const aWhile = time.Second

// shoot is a pool on AWS with one node in each zone. Its test fails if the promise is broken.
type shoot struct {
	*sandboxtest.Env
	ctx    context.Context
	nodes  []*sandbox.Machine
	uptime *sandbox.Uptime
	waived bool
}

func newShoot(t *testing.T, nodes int) *shoot {
	t.Helper()
	t.Parallel()
	env := sandboxtest.New(t, clusters, sandbox.Options{ShutdownTaint: true})
	s := &shoot{Env: env, ctx: t.Context(), uptime: env.WatchUptime()}
	t.Cleanup(func() {
		if err := s.breaches(); err != nil {
			t.Error(err)
		}
	})
	_, err := env.AddZones(s.ctx, sandbox.PoolSpec{Cloud: env.AWS, Size: 1, UserData: sandbox.GuardedUserData()}, nodes)
	env.Must(err)
	s.nodes = env.Machines()
	return s
}

// waivePromise is for a test that accepts downtime.
func (s *shoot) waivePromise() { s.waived = true }

func (s *shoot) breaches() error {
	if s.waived {
		return nil
	}
	return s.uptime.Err()
}

// on returns the nodes with those indexes.
func (s *shoot) on(indexes ...int) (machines []*sandbox.Machine) {
	for _, i := range indexes {
		machines = append(machines, s.nodes[i])
	}
	return machines
}

func (s *shoot) deploy(workloads ...sandbox.Workload) {
	s.T.Helper()
	s.Must(s.Deploy(s.ctx, workloads...))
}

// set puts settings on the Machines themselves, where a mode also lifts min-age.
func (s *shoot) set(policy sandbox.Policy, machines ...*sandbox.Machine) {
	s.T.Helper()
	for _, m := range machines {
		s.Must(m.Update(s.ctx, func(object *machinev1.Machine) { policy.Apply(&object.ObjectMeta) }))
	}
}

func (s *shoot) setPools(policy sandbox.Policy) {
	s.T.Helper()
	for _, m := range s.nodes {
		s.Must(m.Pool.SetPolicy(s.ctx, policy))
	}
}

// command leaves every setting that bears on workloads at its default.
func command(flags ...string) sandbox.Command {
	return sandbox.Command{Args: append([]string{"run", "--settle=0", "--restart-poll-interval=100ms", "--cloud-qps=0", "--leader-elect=false"}, flags...)}
}

func (s *shoot) run(flags ...string) *sandbox.Scrubber {
	s.T.Helper()
	return s.Launch(command(flags...))
}

// runAs starts the controller as if in the workload's one pod.
func (s *shoot) runAs(app string) {
	s.T.Helper()
	run := command()
	run.Env = []string{"POD_NAMESPACE=" + s.Namespace, "POD_NAME=" + s.podOf(app, s.nodes[0]).Name}
	s.Launch(run)
}

func (s *shoot) podOf(app string, m *sandbox.Machine) *corev1.Pod {
	s.T.Helper()
	pods, err := s.PodsOf(s.ctx, app)
	s.Must(err)
	at := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName == m.NodeName })
	if at < 0 {
		s.T.Fatalf("%s has no pod on %s", app, m.Name)
	}
	return &pods[at]
}

// pinnedTo keeps pods to one node, as a selector of a pool of one does.
func pinnedTo(m *sandbox.Machine) sandbox.PodEdit {
	return sandbox.Selecting(corev1.LabelHostname, m.Name)
}

// await is Eventually, but ends at a breach of the promise.
func (s *shoot) await(check func() error) {
	s.T.Helper()
	s.Eventually(func() error {
		if err := s.breaches(); err != nil {
			return sandbox.Final(err)
		}
		return check()
	})
}

// awaitOne waits for one of the machines to have the outcome, and returns it.
func (s *shoot) awaitOne(machines []*sandbox.Machine, state record.State, reason record.Reason) (found *sandbox.Machine) {
	s.T.Helper()
	s.await(func() error {
		var seen []string
		for _, m := range machines {
			r := s.Record(m)
			if r.State == state && r.Reason == reason {
				found = m
				return nil
			}
			seen = append(seen, fmt.Sprintf("%s is %s/%s after %d stops (%s)", m.Name, r.State, r.Reason, m.VM().Stops, r.Message))
		}
		return fmt.Errorf("no machine is %s/%s: %s; evictions: %v", state, reason, strings.Join(seen, "; "), s.evictions())
	})
	return found
}

// awaitScrubbed waits until each is scrubbed after one stop, and open to pods again.
func (s *shoot) awaitScrubbed(machines ...*sandbox.Machine) {
	s.T.Helper()
	for _, m := range machines {
		s.awaitOne([]*sandbox.Machine{m}, record.Scrubbed, record.Blanked)
		s.await(func() error { return s.open(m) })
		if stops := m.VM().Stops; stops != 1 {
			s.T.Errorf("%s was stopped %d times", m.Name, stops)
		}
	}
}

// awaitHeld waits until the machine waits for that reason, with a message that has the words, and checks that it was not stopped.
func (s *shoot) awaitHeld(m *sandbox.Machine, reason record.Reason, words ...string) {
	s.T.Helper()
	s.awaitOne([]*sandbox.Machine{m}, record.Waiting, reason)
	s.Must(says("the record", s.Record(m).Message, words...))
	s.Must(neverStopped(m))
}

func neverStopped(m *sandbox.Machine) error {
	if m.VM().Stops > 0 {
		return fmt.Errorf("%s was stopped", m.Name)
	}
	return nil
}

// open fails while the Node has our marks.
func (s *shoot) open(m *sandbox.Machine) error {
	node := s.Node(m)
	if _, marked := node.Annotations[record.MarksAnnotation]; marked || node.Spec.Unschedulable || slices.ContainsFunc(node.Spec.Taints, isOurs) {
		return fmt.Errorf("the Node of %s is marked", m.Name)
	}
	return nil
}

func isOurs(taint corev1.Taint) bool { return taint.Key == record.Taint }

// evictions counts them for each workload that has had one.
func (s *shoot) evictions() map[string]int {
	counts := map[string]int{}
	for _, usage := range s.uptime.Usage() {
		if usage.Evictions > 0 {
			counts[usage.Name] = usage.Evictions
		}
	}
	return counts
}

// expectEvictions waits for just these, and watches a while for more.
func (s *shoot) expectEvictions(want map[string]int) {
	s.T.Helper()
	check := func() error {
		if got := s.evictions(); fmt.Sprint(got) != fmt.Sprint(want) {
			return fmt.Errorf("the evictions are %v, not %v", got, want)
		}
		return nil
	}
	s.await(check)
	s.Consistently(aWhile, check)
}

// expectUntouched fails if the controller has evicted a pod, or marked a Node.
func (s *shoot) expectUntouched() {
	s.T.Helper()
	if calls := sandboxtest.Calls(s.TargetProxy.Gate(), func(call sim.Call) bool { return call.Write && call.Op != "create events" }); len(calls) > 0 {
		s.T.Errorf("the controller changed the cluster: %+v", calls)
	}
}
