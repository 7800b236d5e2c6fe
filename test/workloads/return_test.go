package workloads

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

var (
	gardenersLabel = sandbox.Labelled(sandbox.CriticalComponentLabel, "true")
	nodeCritical   = sandbox.Priority("system-node-critical")
)

func daemon(name string, pods sandbox.PodBehavior, edits ...sandbox.PodEdit) sandbox.Workload {
	return sandbox.Workload{Name: name, Kind: sandbox.DaemonSet, Pods: pods, Edits: append(edits, sandbox.ToleratingAll)}
}

func TestACriticalDaemonThatDoesNotSurviveTheRebootHaltsThePool(t *testing.T) {
	s := newShoot(t, 3)
	s.deploy(daemon("cni", sandbox.PodBehavior{BrokenByReboot: true}, gardenersLabel, nodeCritical))
	s.set(enforce, s.nodes...)
	s.run("--restart-timeout=4s")
	bad := s.awaitOne(s.nodes, record.Failed, record.RestartFailed)
	for _, m := range s.nodes {
		if m != bad {
			s.awaitHeld(m, record.PoolHalted)
		}
	}
}

func TestANodeIsNotBackUntilItWorks(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name, says string
		daemon     sandbox.Workload
		node       sandbox.Behavior
	}{
		{name: "a daemon with Gardener's label is not ready", says: "cni", daemon: daemon("cni", sandbox.PodBehavior{BrokenByReboot: true}, gardenersLabel)},
		{name: "a node-critical daemon is not ready", says: "cni", daemon: daemon("cni", sandbox.PodBehavior{BrokenByReboot: true}, nodeCritical)},
		{name: "a daemon's readiness is from before the boot", says: "cni", daemon: daemon("cni", sandbox.PodBehavior{StaleAfterReboot: true}, nodeCritical)},
		{name: "the shutdown taint stays", says: sandbox.ShutdownTaint.Key, daemon: daemon("cni", sandbox.PodBehavior{}, nodeCritical), node: sandbox.Behavior{KeepShutdownTaint: true}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := newShoot(t, 2)
			m := s.nodes[0]
			s.deploy(tc.daemon)
			m.Behave(tc.node)
			// A container's start time is in whole seconds, so the boot must come in a later one.
			time.Sleep(time.Second)
			s.set(enforce, m)
			s.run()

			s.awaitOne(s.on(0), record.Restarting, record.WaitForNode)
			waiting := func() error { return says("the record", s.Record(m).Message, tc.says) }
			s.await(waiting)
			s.Consistently(aWhile, func() error {
				if r := s.Record(m); r.Reason != record.WaitForNode || s.open(m) == nil {
					return fmt.Errorf("the node counts as back: %+v", r.Outcome)
				}
				return nil
			})
			m.Behave(sandbox.Behavior{})
			s.BehavePods("cni", sandbox.PodBehavior{})
			s.awaitScrubbed(m)
		})
	}
}

func TestOtherDaemonsDoNotHoldARestart(t *testing.T) {
	s := newShoot(t, 2)
	s.deploy(daemon("log-shipper", sandbox.PodBehavior{BrokenByReboot: true}))
	s.Must(s.CreateWorkload(s.ctx, daemon("broken-before", neverReady, nodeCritical)))
	s.await(func() error {
		pods, err := s.PodsOf(s.ctx, "broken-before")
		if err == nil && len(pods) < len(s.nodes) {
			err = fmt.Errorf("the DaemonSet has %d pods", len(pods))
		}
		return err
	})
	s.set(enforce, s.nodes[0])
	s.run()
	s.awaitScrubbed(s.nodes[0])
}

func (s *shoot) awaitNodeEvents(m *sandbox.Machine, want int) {
	s.T.Helper()
	s.await(func() error {
		var events corev1.EventList
		err := s.Target.Client.List(s.ctx, &events, client.MatchingFields{
			"involvedObject.kind": "Node", "involvedObject.name": m.NodeName, "source": "userdata-scrubber",
		})
		if err == nil && len(events.Items) != want {
			err = fmt.Errorf("the Node has %d Events of ours, not %d: %+v", len(events.Items), want, events.Items)
		}
		return err
	})
}

// draining has a drain under way that does not end by itself.
func draining(t *testing.T) (*shoot, *sandbox.Machine) {
	s := newShoot(t, 2)
	s.deploy(sandbox.Workload{Name: "web", On: s.on(0, 1), Pods: neverGone})
	s.set(enforce, s.nodes[0])
	s.run()
	s.expectEvictions(map[string]int{"web": 1})
	return s, s.nodes[0]
}

func TestTheNodeGetsAnEventAtTheCordonAndAtTheEnd(t *testing.T) {
	s, m := draining(t)
	s.awaitNodeEvents(m, 1)
	s.BehavePods("web", sandbox.PodBehavior{})
	s.awaitScrubbed(m)
	s.awaitNodeEvents(m, 2)
}

func TestRemovingOurTaintCallsTheRestartOffWithABackoff(t *testing.T) {
	s, m := draining(t)
	s.Must(m.UpdateNode(s.ctx, func(node *corev1.Node) { node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isOurs) }))
	s.awaitFailedDrains(m, 1)
	s.await(func() error { return s.open(m) })
	if wait := time.Until(s.Record(m).NotBefore); wait < 5*time.Minute {
		t.Errorf("the next try is in %s, not after the drain timeout", wait)
	}
	s.awaitNodeEvents(m, 2)

	s.BehavePods("web", sandbox.PodBehavior{})
	s.Consistently(aWhile, func() error { return errors.Join(s.open(m), neverStopped(m)) })
}
