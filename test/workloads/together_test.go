package workloads

import (
	"fmt"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// Each successor must wait for its own node, so two drains that each held a budget would wait for each other.
func TestThreeDrainsDoNotHangOnFiveBudgets(t *testing.T) {
	s := newShoot(t, 3)
	s.Pool(sandbox.PoolSpec{Cloud: s.AWS, Name: "spare", Size: 3})
	var apps []sandbox.Workload
	want := map[string]int{}
	for i := range 5 {
		apps = append(apps, sandbox.Workload{Name: fmt.Sprint("app", i), On: s.nodes, Budget: true, Edits: []sandbox.PodEdit{
			sandbox.OneToANode, sandbox.Selecting(sandbox.SystemComponentsLabel, "true"),
		}})
		want[apps[i].Name] = len(s.nodes)
	}
	s.deploy(apps...)
	s.set(enforce, s.nodes...)
	release := s.holdEvictions()
	s.run("--max-concurrent-restarts=3")
	s.expectOneDrain(s.nodes)
	release()
	s.awaitScrubbed(s.nodes...)
	s.expectEvictions(want)
}

// holdEvictions refuses them all, which leaves every budget and replica as the first drain found it.
func (s *shoot) holdEvictions() (release func()) {
	return s.TargetProxy.Gate().Intercept(func(call sim.Call) sim.Fault {
		if call.Op == "create pods/eviction" && call.Write {
			return sim.Fault{Fail: sim.ServerError}
		}
		return sim.Fault{}
	})
}

func (s *shoot) expectOneDrain(machines []*sandbox.Machine) {
	s.T.Helper()
	draining := s.awaitOne(machines, record.Restarting, record.Drain)
	s.Consistently(2*aWhile, func() error {
		for _, m := range machines {
			if err := s.open(m); err != nil && m != draining {
				return fmt.Errorf("%s is being drained, and %w", draining.Name, err)
			}
		}
		return nil
	})
}

func TestDrainsDoNotCompeteForTheLastReadyReplicas(t *testing.T) {
	s := newShoot(t, 4)
	both := s.on(0, 1)
	s.deploy(sandbox.Workload{Name: "web", On: both})
	s.set(enforce, both...)
	release := s.holdEvictions()
	s.run("--max-concurrent-restarts=2")
	s.expectOneDrain(both)
	release()
	s.awaitScrubbed(both...)
}

func TestDrainsThatShareNothingRunTogether(t *testing.T) {
	s := newShoot(t, 4)
	both := s.on(0, 1)
	s.deploy(sandbox.Workload{Name: "web", On: s.on(0, 2), Budget: true}, sandbox.Workload{Name: "api", On: s.on(1, 3), Budget: true})
	s.set(enforce, both...)
	release := s.holdEvictions()
	s.run("--max-concurrent-restarts=2")
	s.awaitOne(s.on(0), record.Restarting, record.Drain)
	s.awaitOne(s.on(1), record.Restarting, record.Drain)
	release()
	s.awaitScrubbed(both...)
}
