package workloads

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

func TestTwoReplicasWithNoBudgetThatAreSlowToStartKeepOneReady(t *testing.T) {
	s := newShoot(t, 3)
	both := s.on(0, 1)
	s.deploy(sandbox.Workload{Name: "web", On: both})
	s.BehavePods("web", neverReady)
	s.set(enforce, both...)
	s.run()

	second := otherThan(s.awaitOne(both, record.Scrubbed, record.Blanked), both)
	s.expectEvictions(map[string]int{"web": 1})
	s.Must(errors.Join(s.open(second), neverStopped(second)))

	s.BehavePods("web", sandbox.PodBehavior{})
	s.awaitScrubbed(both...)
}

func otherThan(m *sandbox.Machine, pair []*sandbox.Machine) *sandbox.Machine {
	return pair[1-slices.Index(pair, m)]
}

func TestTheDrainWaitsForASiblingsSuccessor(t *testing.T) {
	t.Parallel()
	for name, w := range map[string]sandbox.Workload{
		"of a Deployment":  {Name: "web", Replicas: 2},
		"of a StatefulSet": {Name: "web", Replicas: 2, Kind: sandbox.StatefulSet},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShoot(t, 1)
			m := s.nodes[0]
			s.deploy(w)
			s.Pool(sandbox.PoolSpec{Cloud: s.AWS, Name: "spare", Size: 1})
			s.BehavePods("web", neverReady)
			s.set(enforce, m)
			s.run()

			s.expectEvictions(map[string]int{"web": 1})
			s.Must(neverStopped(m))
			s.BehavePods("web", sandbox.PodBehavior{})
			s.awaitScrubbed(m)
		})
	}
}

// breakPod has a pod replaced by one that does not get ready.
func (s *shoot) breakPod(app string, m *sandbox.Machine) {
	s.T.Helper()
	s.BehavePods(app, neverReady)
	broken := s.podOf(app, m)
	s.Must(s.Target.Client.Delete(s.ctx, broken))
	s.await(func() error {
		pods, err := s.PodsOf(s.ctx, app)
		for _, pod := range pods {
			if pod.UID == broken.UID || pod.Spec.NodeName == "" {
				return fmt.Errorf("pod %s has no successor on a node", broken.Name)
			}
		}
		return err
	})
}

func TestTheLastReadyReplicaStaysWhileItsSiblingIsBroken(t *testing.T) {
	t.Parallel()
	for name, edits := range map[string][]sandbox.PodEdit{
		"an ordinary pod":                {sandbox.OneToANode},
		"a pod that tolerates our marks": {sandbox.OneToANode, sandbox.ToleratingAll},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShoot(t, 2)
			m := s.nodes[0]
			s.deploy(sandbox.Workload{Name: "web", On: s.on(0, 1), Edits: edits})
			s.breakPod("web", s.nodes[1])
			s.set(enforce, m)
			s.run()

			s.await(func() error { return says("the record", s.Record(m).Message, s.podOf("web", m).Name) })
			s.expectEvictions(nil)
			s.Must(neverStopped(m))
			s.BehavePods("web", sandbox.PodBehavior{})
			s.awaitScrubbed(m)
		})
	}
}

// recovering has two nodes to restart, each with a replica of its own workload, whose successors do not get ready.
func recovering(t *testing.T) (*shoot, []*sandbox.Machine) {
	s := newShoot(t, 3)
	s.deploy(sandbox.Workload{Name: "web", On: s.on(0, 2)}, sandbox.Workload{Name: "api", On: s.on(1, 2)})
	s.BehavePods("web", neverReady)
	s.BehavePods("api", neverReady)
	s.set(enforce, s.on(0, 1)...)
	return s, s.on(0, 1)
}

func TestTheNextDrainWaitsForTheLastOnesSuccessors(t *testing.T) {
	s, both := recovering(t)
	first := s.run()
	second := otherThan(s.awaitOne(both, record.Scrubbed, record.Blanked), both)
	s.awaitHeld(second, record.WorkloadsRecovering)
	s.reportsSay(second, record.WorkloadsRecovering)

	// A new process knows it too.
	first.Kill()
	s.run()
	s.Consistently(2*aWhile, func() error { return s.open(second) })
	s.awaitHeld(second, record.WorkloadsRecovering)

	s.BehavePods("web", sandbox.PodBehavior{})
	s.BehavePods("api", sandbox.PodBehavior{})
	s.awaitScrubbed(both...)
}

func TestTheNextDrainWaitsNoLongerThanTheDrainTimeout(t *testing.T) {
	s, both := recovering(t)
	s.run("--drain-timeout=3s")
	s.awaitScrubbed(both...)
}

func TestAcceptedDowntimeWaitsForNoSuccessor(t *testing.T) {
	s, both := recovering(t)
	s.deploy(sandbox.Workload{Name: "pair", On: s.on(0, 0)})
	s.BehavePods("pair", neverReady)
	s.waivePromise()
	s.set(acceptDowntime, both...)
	s.run()
	s.awaitScrubbed(both...)
}
