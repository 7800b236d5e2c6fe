package workloads

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

func TestAPodThatToleratesEveryTaintAndComesBackIsEvictedOnce(t *testing.T) {
	s := newShoot(t, 2)
	m := s.nodes[0]
	preferring := func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{Weight: 100, Preference: named(m)}},
		}}
	}
	s.deploy(sandbox.Workload{Name: "calico", On: s.on(0), Edits: []sandbox.PodEdit{sandbox.ToleratingAll, preferring}})
	s.set(enforce, m)
	s.run()
	s.awaitScrubbed(m)
	s.expectEvictions(map[string]int{"calico": 1})
	s.podOf("calico", m)
}

// While the node is still full, the scheduler is the more likely to place the successor elsewhere.
func TestAPodThatToleratesEveryTaintIsEvictedEarly(t *testing.T) {
	s := newShoot(t, 2)
	s.deploy(
		sandbox.Workload{Name: "calico", On: s.on(0), Edits: []sandbox.PodEdit{sandbox.ToleratingAll, sandbox.Priority("system-cluster-critical")}},
		sandbox.Workload{Name: "web", On: s.on(0, 1), Pods: neverGone},
	)
	s.set(enforce, s.nodes[0])
	s.run()
	s.expectEvictions(map[string]int{"calico": 1, "web": 1})
	s.BehavePods("web", sandbox.PodBehavior{})
	s.awaitScrubbed(s.nodes[0])
}

func TestPodsThatTolerateEveryTaintAndFitNowhereElseStayThroughTheStop(t *testing.T) {
	s := newShoot(t, 2)
	m := s.nodes[0]
	s.deploy(
		sandbox.Workload{Name: "typha", On: s.on(0, 1), Budget: true, Edits: []sandbox.PodEdit{sandbox.ToleratingAll, sandbox.HostPort(5473)}},
		sandbox.Workload{Name: "single", On: s.on(0), Edits: []sandbox.PodEdit{sandbox.ToleratingAll, pinnedTo(m)}},
	)
	s.set(enforce, m)
	s.Must(says("explain", s.output("explain", m.Name), s.podOf("single", m).Name))
	s.run()
	s.awaitScrubbed(m)
	s.expectEvictions(nil)
}

// No cordon keeps such a pod off, since it never meets the scheduler.
func TestAPodWhoseTemplateNamesTheNodeStaysThroughTheStop(t *testing.T) {
	s := newShoot(t, 2)
	m := s.nodes[0]
	s.deploy(sandbox.Workload{Name: "named", Replicas: 1, Edits: []sandbox.PodEdit{func(pod *corev1.PodTemplateSpec) { pod.Spec.NodeName = m.NodeName }}})
	s.set(enforce, m)
	s.Must(says("explain", s.output("explain", m.Name), s.podOf("named", m).Name))
	s.run()
	s.awaitScrubbed(m)
	s.expectEvictions(nil)
}

// A pod that stays loses its readiness with the stop, and gets it back only some time after the node.
func TestTheNextNodeWaitsForAPodThatStayed(t *testing.T) {
	s := newShoot(t, 2)
	s.deploy(sandbox.Workload{Name: "typha", On: s.on(0, 1), Edits: []sandbox.PodEdit{sandbox.ToleratingAll, sandbox.HostPort(5473)}})
	s.BehavePods("typha", neverReady)
	s.set(enforce, s.nodes...)
	s.run()
	second := otherThan(s.awaitOne(s.nodes, record.Scrubbed, record.Blanked), s.nodes)
	s.Consistently(aWhile, func() error { return neverStopped(second) })
	s.BehavePods("typha", sandbox.PodBehavior{})
	s.awaitScrubbed(s.nodes...)
}

func TestAPodDoesNotStayThroughTheStopAgainstItsBudget(t *testing.T) {
	s := newShoot(t, 2)
	m := s.nodes[0]
	s.deploy(sandbox.Workload{Name: "typha", On: s.on(0, 1), Edits: []sandbox.PodEdit{sandbox.ToleratingAll, sandbox.HostPort(5473)}})
	budget := s.forbidDisruption("typha")
	s.set(enforce, m)
	pod := s.podOf("typha", m).Name

	s.foresee(m, record.DrainBlocked, pod)
	s.run()
	s.awaitHeld(m, record.DrainBlocked, pod)
	s.expectEvictions(nil)
	s.Must(s.Target.Client.Delete(s.ctx, budget))
	s.awaitScrubbed(m)
}

// forbidDisruption adds a budget that allows nothing.
func (s *shoot) forbidDisruption(app string) *policyv1.PodDisruptionBudget {
	s.T.Helper()
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: s.Named(app), Spec: policyv1.PodDisruptionBudgetSpec{
		MaxUnavailable: new(intstr.FromInt32(0)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{sandbox.AppLabel: app}},
	}}
	s.Must(s.Target.Client.Create(s.ctx, budget))
	return budget
}
