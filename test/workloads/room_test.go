package workloads

import (
	"errors"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

func TestASingleReplicaThatSelectsAPoolOfOneHoldsItsNodeUntilThereIsRoom(t *testing.T) {
	s := newShoot(t, 2)
	m, inPool := s.nodes[0], func(node *corev1.Node) { node.Labels["example.com/vpn"] = "true" }
	s.Must(m.UpdateNode(s.ctx, inPool))
	s.deploy(sandbox.Workload{Name: "vpn-shoot", On: s.on(0), Edits: []sandbox.PodEdit{sandbox.Selecting("example.com/vpn", "true")}})
	s.set(enforce, m)
	pod := s.podOf("vpn-shoot", m).Name

	s.foresee(m, record.NoRoom, pod)
	s.run()
	s.awaitHeld(m, record.NoRoom, pod)
	s.expectUntouched()

	s.Must(s.nodes[1].UpdateNode(s.ctx, inPool))
	s.awaitScrubbed(m)
	s.podOf("vpn-shoot", s.nodes[1])
}

// Each case has pods of "app" on the first node whose successors must be placed, and cannot be on the second.
func TestNoRoom(t *testing.T) {
	t.Parallel()
	single := func(s *shoot, edits ...sandbox.PodEdit) sandbox.Workload {
		return sandbox.Workload{Name: "app", On: s.on(0), Edits: edits}
	}
	other := func(s *shoot, milliCPU int64, edits ...sandbox.PodEdit) sandbox.Workload {
		return sandbox.Workload{Name: "other", On: s.on(1, 1), MilliCPU: milliCPU / 2, Edits: edits}
	}
	others := &metav1.LabelSelector{MatchLabels: map[string]string{sandbox.AppLabel: "other"}}
	for name, arrange := range map[string]func(*shoot){
		"node affinity": func(s *shoot) {
			s.deploy(single(s, func(pod *corev1.PodTemplateSpec) {
				pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
					NodeSelectorTerms: []corev1.NodeSelectorTerm{named(s.nodes[0])},
				}}}
			}))
		},
		"anti-affinity": func(s *shoot) {
			s.deploy(other(s, 0), single(s, sandbox.OneToANode, func(pod *corev1.PodTemplateSpec) {
				pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].LabelSelector = others
			}))
		},
		"another pod's anti-affinity": func(s *shoot) {
			s.deploy(single(s), other(s, 0, sandbox.OneToANode, func(pod *corev1.PodTemplateSpec) {
				pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].LabelSelector.MatchLabels[sandbox.AppLabel] = "app"
			}))
		},
		"spread": func(s *shoot) {
			s.deploy(other(s, 0), single(s, sandbox.SpreadOverZones(1), func(pod *corev1.PodTemplateSpec) {
				pod.Spec.TopologySpreadConstraints[0].LabelSelector = others
			}))
		},
		"a taint": func(s *shoot) {
			// A third node is open, so that the cluster as such has room.
			s.Pool(sandbox.PoolSpec{Cloud: s.AWS, Name: "plain", Size: 1})
			s.Must(s.nodes[1].UpdateNode(s.ctx, func(node *corev1.Node) {
				node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: "example.com/gpu", Effect: corev1.TaintEffectNoSchedule})
			}))
			s.deploy(single(s, sandbox.Selecting(sandbox.SystemComponentsLabel, "true")))
		},
		"a host port": func(s *shoot) {
			s.deploy(single(s, sandbox.HostPort(80)), sandbox.Workload{Name: "other", On: s.on(1), Edits: []sandbox.PodEdit{sandbox.HostPort(80)}})
		},
		"its volume's zone": func(s *shoot) {
			s.deploy(sandbox.Workload{Name: "app", Kind: sandbox.StatefulSet, VolumeZones: []int{1}})
		},
		"requests that fit only one by one": func(s *shoot) {
			s.deploy(other(s, 3000), sandbox.Workload{Name: "app", On: s.on(0), MilliCPU: 600}, sandbox.Workload{Name: "app-too", On: s.on(0), MilliCPU: 600})
		},
		"the successor that the last ready replica waits for": func(s *shoot) {
			s.deploy(other(s, 3800), sandbox.Workload{Name: "app", On: s.on(0, 0), MilliCPU: 600})
		},
		"the successor that a budget waits for": func(s *shoot) {
			s.deploy(other(s, 3000), sandbox.Workload{Name: "app", On: s.on(0, 0, 1), MilliCPU: 600, Budget: true})
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShoot(t, 2)
			arrange(s)
			m, pod := s.nodes[0], s.Namespace+"/app-"
			s.set(enforce, m)
			s.foresee(m, record.NoRoom, pod)
			s.run()
			s.awaitHeld(m, record.NoRoom, pod)
			s.expectEvictions(nil)
			s.expectUntouched()
		})
	}
}

func named(m *sandbox.Machine) corev1.NodeSelectorTerm {
	return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
		{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{m.Name}},
	}}
}

func TestAReplicaWithAReadySiblingNeedsNoRoom(t *testing.T) {
	s := newShoot(t, 2)
	web := sandbox.Workload{Name: "web", On: s.on(0, 1), Edits: []sandbox.PodEdit{sandbox.OneToANode}}
	db := sandbox.Workload{Name: "db", Kind: sandbox.StatefulSet, VolumeZones: []int{1, 2}, Budget: true}
	s.deploy(web, db)
	s.set(enforce, s.nodes...)
	s.run()
	s.awaitScrubbed(s.nodes...)
	s.await(func() error { return errors.Join(s.WorkloadReady(s.ctx, web), s.WorkloadReady(s.ctx, db)) })
	s.expectEvictions(map[string]int{"web": 2, "db": 2})
}

// The filler's successors would take the room that the single replica needs, were they made first.
func TestPodsThatNeedNoRoomDoNotTakeItFromThoseThatDo(t *testing.T) {
	s := newShoot(t, 2)
	s.deploy(sandbox.Workload{Name: "filler", On: s.on(0, 0, 0, 1, 1, 1), MilliCPU: 1000}, sandbox.Workload{Name: "single", On: s.on(0), MilliCPU: 800})
	s.set(enforce, s.nodes[0])
	s.run()
	s.awaitScrubbed(s.nodes[0])
	s.podOf("single", s.nodes[1])
	s.expectEvictions(map[string]int{"filler": 3, "single": 1})
}

func TestAWrongForecastUndoesTheDrainBeforeTheStop(t *testing.T) {
	s := newShoot(t, 2)
	m, single := s.nodes[0], sandbox.Workload{Name: "single", On: s.on(0), MilliCPU: 1000}
	s.deploy(single)
	hog := s.nodes[1].NewPod("hog")
	hog.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("3500m")}
	takeTheRoom := sync.OnceValue(func() error { return s.Target.Client.Create(s.ctx, hog) })
	s.TargetProxy.Gate().Intercept(func(call sim.Call) sim.Fault {
		if call.Op == "create pods/eviction" && call.Write {
			if err := takeTheRoom(); err != nil {
				t.Error(err)
			}
		}
		return sim.Fault{}
	})
	s.set(enforce, m)
	s.run()

	s.expectEvictions(map[string]int{"single": 1})
	s.awaitHeld(m, record.NoRoom, "single")
	s.await(func() error { return errors.Join(s.open(m), s.WorkloadReady(s.ctx, single)) })
	s.Must(neverStopped(m))
}

func TestAcceptedDowntimeEvictsASingleReplicaWithNowhereToGo(t *testing.T) {
	s := newShoot(t, 2)
	m := s.nodes[0]
	single := sandbox.Workload{Name: "single", On: s.on(0), Edits: []sandbox.PodEdit{pinnedTo(m)}}
	s.deploy(single)
	s.set(enforce, m)
	s.run()
	s.awaitHeld(m, record.NoRoom)

	s.waivePromise()
	s.set(acceptDowntime, m)
	s.awaitScrubbed(m)
	s.await(func() error { return s.WorkloadReady(s.ctx, single) })
}

func TestOurOwnPodIsNeverEvictedWithNowhereToGo(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name   string
		policy sandbox.Policy
		edits  []sandbox.PodEdit
	}{
		{name: "by default"},
		{name: "where downtime is accepted", policy: acceptDowntime},
		{name: "nor does it stay, though it tolerates our marks", edits: []sandbox.PodEdit{sandbox.ToleratingAll}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := newShoot(t, 2)
			m := s.nodes[0]
			s.deploy(sandbox.Workload{Name: "scrubber", On: s.on(0), Edits: append(tc.edits, pinnedTo(m))})
			s.set(enforce, m)
			s.set(tc.policy, m)
			pod := s.podOf("scrubber", m).Name
			s.runAs("scrubber")
			s.awaitHeld(m, record.NoRoom, pod)
			s.expectUntouched()
		})
	}
}
