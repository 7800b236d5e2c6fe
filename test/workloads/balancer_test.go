package workloads

import (
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

const (
	excluded      = corev1.LabelNodeExcludeBalancers
	balancerDelay = time.Second
)

// balancerWatch notes when the controller puts the label on each Node, and takes it off. Every time
// errs in the controller's favour, so that a slow machine cannot make a wait look too short.
type balancerWatch struct {
	mu             sync.Mutex
	on             map[string]time.Time
	lastOff        time.Time
	timesLabelled  int
	stoppedOutside int
}

func (s *shoot) watchBalancer() *balancerWatch {
	w := &balancerWatch{on: map[string]time.Time{}}
	isLabelled := func(name string) bool {
		node := &corev1.Node{}
		err := s.Target.Client.Get(s.ctx, client.ObjectKey{Name: name}, node)
		_, has := node.Labels[excluded]
		return err == nil && has
	}
	s.TargetProxy.Gate().Intercept(func(call sim.Call) sim.Fault {
		if call.Op != "patch nodes" || !call.Write {
			return sim.Fault{}
		}
		before := isLabelled(call.Target)
		return sim.Fault{After: func() { w.notePatch(s, call, before, isLabelled(call.Target)) }}
	})
	s.AWS.Gate().Intercept(func(call sim.Call) sim.Fault {
		if call.Op == "StopInstances" && call.Write {
			w.mu.Lock()
			defer w.mu.Unlock()
			if since, out := w.on[s.Machine(call.Target).NodeName]; out && call.At.Sub(since) >= balancerDelay {
				w.stoppedOutside++
			}
		}
		return sim.Fault{}
	})
	return w
}

func (w *balancerWatch) notePatch(s *shoot, call sim.Call, before, after bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case !before && after:
		w.timesLabelled++
		w.on[call.Target] = call.At
		if rest := time.Since(w.lastOff); rest < 3*balancerDelay {
			s.T.Errorf("%s left the balancers %s after another node came back", call.Target, rest)
		}
		pods, _ := s.PodsOf(s.ctx, "web") // none, if the test is ending
		for _, pod := range pods {
			if pod.Spec.NodeName == call.Target {
				s.T.Errorf("%s left the balancers before its pod %s had gone", call.Target, pod.Name)
			}
		}
	case before && !after:
		delete(w.on, call.Target)
		w.lastOff = call.At
	}
}

func (w *balancerWatch) expect(t *testing.T, nodes int) {
	t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timesLabelled != nodes || w.stoppedOutside != nodes || len(w.on) > 0 {
		t.Errorf("%d nodes got the label, %d had had it for the delay at their stop, and %d still have it; want %d, %[4]d and 0",
			w.timesLabelled, w.stoppedOutside, len(w.on), nodes)
	}
}

func TestANodeLeavesTheBalancersBeforeItsStop(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name    string
		service corev1.ServiceType
		denied  bool
		nodes   []int
	}{
		{"with a LoadBalancer Service", corev1.ServiceTypeLoadBalancer, false, []int{0, 1}},
		{"with a NodePort Service", corev1.ServiceTypeNodePort, false, []int{0}},
		{"where Services may not be listed", corev1.ServiceTypeClusterIP, true, []int{0}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := newShoot(t, 3)
			s.deploy(sandbox.Workload{Name: "web", On: s.nodes})
			s.Must(s.AddService(s.ctx, "web", tc.service))
			s.TargetProxy.Gate().Intercept(func(call sim.Call) sim.Fault {
				if tc.denied && (call.Op == "list services" || call.Op == "watch services") {
					return sim.Fault{Fail: sim.Deny}
				}
				return sim.Fault{}
			})
			watch, machines := s.watchBalancer(), s.on(tc.nodes...)
			s.set(enforce, machines...)
			s.run("--balancer-delay=" + balancerDelay.String())
			s.awaitScrubbed(machines...)
			watch.expect(t, len(machines))
		})
	}
}

func TestWithNoBalancerThereIsNoDelay(t *testing.T) {
	s := newShoot(t, 2)
	s.Must(s.AddService(s.ctx, "web", corev1.ServiceTypeClusterIP))
	// Another shoot's balancer, on the same API server, is not this one's.
	neighbour := sandboxtest.New(t, clusters, sandbox.Options{})
	s.Must(neighbour.AddService(s.ctx, "web", corev1.ServiceTypeLoadBalancer))
	watch := s.watchBalancer()
	s.set(enforce, s.nodes...)
	s.run("--balancer-delay=1h")
	s.awaitScrubbed(s.nodes...)
	watch.expect(t, 0)
}

// The second node is out of the balancers by its administrator's label, which makes the first the last eligible one.
func TestTheLastEligibleNodeIsHeldBackAndAnEarlierLabelIsKept(t *testing.T) {
	s := newShoot(t, 2)
	s.Must(s.AddService(s.ctx, "web", corev1.ServiceTypeLoadBalancer))
	s.Must(s.nodes[1].UpdateNode(s.ctx, func(node *corev1.Node) { node.Labels[excluded] = "by-hand" }))
	watch := s.watchBalancer()
	s.set(enforce, s.nodes...)
	s.run("--balancer-delay=" + balancerDelay.String())
	s.awaitScrubbed(s.nodes[1])
	s.awaitHeld(s.nodes[0], record.NoOtherNode, "load balancers")
	watch.expect(t, 0)
	if got := s.Node(s.nodes[1]).Labels[excluded]; got != "by-hand" {
		t.Errorf("the administrator's label is now %q", got)
	}
}
