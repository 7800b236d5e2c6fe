package workloads

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

func TestAPodThatRunsOnceBlocksAsAJobsDoes(t *testing.T) {
	s := newShoot(t, 2)
	m := s.nodes[0]
	task := s.Pod(m, "build", func(pod *corev1.Pod) {
		pod.Spec.RestartPolicy = corev1.RestartPolicyNever
		pod.OwnerReferences[0].APIVersion, pod.OwnerReferences[0].Kind = "tekton.dev/v1", "TaskRun"
	})
	s.set(enforce, m)

	s.foresee(m, record.DrainBlocked, task.Name)
	s.run()
	s.awaitHeld(m, record.DrainBlocked, task.Name)
	s.expectUntouched()
	s.Must(sandbox.UpdateStatus(s.ctx, s.Target.Client, task, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded }))
	s.awaitScrubbed(m)
}

func (s *shoot) awaitFailedDrains(m *sandbox.Machine, n int) {
	s.T.Helper()
	s.await(func() error {
		if r := s.Record(m); r.DrainFailures < n {
			return fmt.Errorf("%d drains of %s have failed, not %d: %+v", r.DrainFailures, m.Name, n, r.Outcome)
		}
		return nil
	})
}

func TestAPodThatTakesLongerToEndThanTheDrainMayCostsItsNeighboursNothing(t *testing.T) {
	s := newShoot(t, 2)
	m := s.nodes[0]
	s.deploy(
		sandbox.Workload{Name: "slow", On: s.on(0, 1), Pods: neverGone, Edits: []sandbox.PodEdit{sandbox.GracePeriod(time.Hour)}},
		sandbox.Workload{Name: "neighbour", On: s.on(0, 1)},
	)
	s.set(enforce, m)
	s.run("--drain-timeout=2s")
	s.awaitFailedDrains(m, 1)
	s.expectEvictions(map[string]int{"slow": 1})

	s.BehavePods("slow", sandbox.PodBehavior{})
	s.awaitScrubbed(m)
}

func TestThePodThatBlockedLastTimeGoesFirst(t *testing.T) {
	s := newShoot(t, 2)
	m := s.nodes[0]
	s.deploy(sandbox.Workload{Name: "guarded", On: s.on(0, 1)})
	// Nothing shows beforehand that its eviction will be refused, as by an admission webhook.
	allow := s.refuseEviction(s.podOf("guarded", m).Name)
	s.set(enforce, m)
	first := s.run("--drain-timeout=1s")
	s.awaitFailedDrains(m, 1)
	first.Kill()

	failures := s.Record(m).DrainFailures
	s.deploy(sandbox.Workload{Name: "neighbour", On: s.on(0, 1)})
	s.run("--drain-timeout=1s")
	s.awaitFailedDrains(m, failures+1)
	if got := s.evictions(); len(got) > 0 {
		t.Errorf("evicted for nothing: %v", got)
	}
	allow()
	s.awaitScrubbed(m)
}

func (s *shoot) refuseEviction(pod string) (allow func()) {
	return s.TargetProxy.Gate().Intercept(func(call sim.Call) sim.Fault {
		if call.Op == "create pods/eviction" && call.Write && call.Target == pod {
			return sim.Fault{Fail: sim.Refuse}
		}
		return sim.Fault{}
	})
}

func TestPodsUnderATightBudgetGoFirst(t *testing.T) {
	s := newShoot(t, 2)
	s.deploy(sandbox.Workload{Name: "tight", On: s.on(0, 0, 1), Budget: true}, sandbox.Workload{Name: "neighbour", On: s.on(0, 1)})
	s.BehavePods("tight", neverReady)
	s.set(enforce, s.nodes[0])
	s.run()
	s.expectEvictions(map[string]int{"tight": 1})
	s.BehavePods("tight", sandbox.PodBehavior{})
	s.awaitScrubbed(s.nodes[0])
}

func TestCriticalPodsGoLastAndOursAfterThem(t *testing.T) {
	s := newShoot(t, 2)
	slow, critical := sandbox.GracePeriod(time.Hour), sandbox.Priority("system-cluster-critical")
	inOrder := []sandbox.Workload{
		{Name: "doubtful", On: s.on(0, 1), Pods: neverGone, Edits: []sandbox.PodEdit{slow}},
		{Name: "plain", On: s.on(0, 1), Pods: neverGone},
		{Name: "critical-doubtful", On: s.on(0, 1), Pods: neverGone, Edits: []sandbox.PodEdit{critical, slow}},
		{Name: "critical", On: s.on(0, 1), Pods: neverGone, Edits: []sandbox.PodEdit{critical}},
		{Name: "scrubber", On: s.on(0)},
	}
	s.deploy(inOrder...)
	s.set(enforce, s.nodes[0])
	s.runAs("scrubber")
	want := map[string]int{}
	for _, w := range inOrder {
		want[w.Name] = 1
		s.expectEvictions(want)
		s.BehavePods(w.Name, sandbox.PodBehavior{})
	}
	s.awaitScrubbed(s.nodes[0])
}

func TestAcceptedTightBudgetsLetAnOperatorReactToTheCordon(t *testing.T) {
	s := newShoot(t, 2)
	m := s.nodes[0]
	s.deploy(sandbox.Workload{Name: "primary", On: s.on(0, 1)})
	budget := s.forbidDisruption("primary")
	s.set(enforce, m)
	s.run()
	s.awaitHeld(m, record.DrainBlocked, budget.Name)
	s.expectUntouched()

	s.set(sandbox.Policy{"accept-risks": "tight-budgets"}, m)
	s.awaitOne(s.on(0), record.Restarting, record.Drain)
	s.expectEvictions(nil)
	s.Must(s.Target.Client.Delete(s.ctx, budget))
	s.awaitScrubbed(m)
}
