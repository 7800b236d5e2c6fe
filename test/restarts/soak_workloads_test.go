package restarts

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

// moveIn gives the cluster its first workloads. They get ready as the nodes finish their bootstrap.
func (s *soak) moveIn() {
	s.create(sandbox.Workload{Name: "cni", Kind: sandbox.DaemonSet, Pods: s.drawPace(), Edits: []sandbox.PodEdit{sandbox.ToleratingAll, sandbox.Priority("system-node-critical")}})
	for range *soakPools {
		s.apps = append(s.apps, s.create(s.drawApp()), s.create(s.drawApp()))
		// Four of these take two thirds of a pool's CPU.
		s.fillers = append(s.fillers, s.create(sandbox.Workload{Name: "filler", Replicas: 4, MilliCPU: 1900, Budget: soakPick(s, true, false)}))
	}
}

// create gives the workload a name of its own, and returns that.
func (s *soak) create(w sandbox.Workload) string {
	s.drawn++
	w.Name = fmt.Sprintf("%s-%d", w.Name, s.drawn)
	s.env.Must(s.env.CreateWorkload(s.env.T.Context(), w))
	return w.Name
}

func (s *soak) drawPace() sandbox.PodBehavior {
	return sandbox.PodBehavior{StartTime: soakPick(s, 0, 0, 200*time.Millisecond, time.Second), EndTime: soakPick(s, 0, 0, 0, 300*time.Millisecond)}
}

// drawApp returns a workload that always has somewhere to go, unless the nodes are full.
func (s *soak) drawApp() sandbox.Workload {
	w := sandbox.Workload{Replicas: soakPick(s, 1, 2, 2, 3), MilliCPU: soakPick[int64](s, 0, 100, 400), Budget: soakPick(s, true, false, false), Pods: s.drawPace()}
	switch w.Name = soakPick(s, "plain", "huddled", "apart", "spread", "tolerant", "stateful", "critical"); w.Name {
	case "huddled":
		w.Edits = append(w.Edits, huddled)
	case "apart":
		w.Edits = append(w.Edits, sandbox.OneToANode)
	case "spread":
		w.Edits = append(w.Edits, sandbox.SpreadOverZones(1))
	case "tolerant":
		w.Edits = append(w.Edits, sandbox.ToleratingAll, sandbox.HostPort(int32(5000+s.drawn)))
	case "stateful":
		for w.Kind = sandbox.StatefulSet; len(w.VolumeZones) < w.Replicas; {
			w.VolumeZones = append(w.VolumeZones, 1+s.random.IntN(min(soakZones, *soakPools)))
		}
	case "critical":
		w.Edits = append(w.Edits, sandbox.Priority("system-cluster-critical"), sandbox.GracePeriod(time.Hour))
	}
	return w
}

// huddled has a workload's pods prefer to share a node.
func huddled(pod *corev1.PodTemplateSpec) {
	sandbox.OneToANode(pod)
	together := pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0]
	pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{
		PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{Weight: 100, PodAffinityTerm: together}},
	}}
}

func (s *soak) replaceApp(*soakMachine) {
	i := s.random.IntN(len(s.apps))
	s.env.Must(s.env.RemoveWorkload(s.env.T.Context(), s.apps[i]))
	s.apps[i] = s.create(s.drawApp())
}

func (s *soak) stallApp(*soakMachine) {
	app, pace := soakPick(s, s.apps...), s.drawPace()
	s.env.BehavePods(app, sandbox.PodBehavior{StartTime: sandbox.Never})
	s.within(8*time.Second, func() { s.env.BehavePods(app, pace) })
}

func (s *soak) addBalancer(*soakMachine) {
	ctx, name := s.env.T.Context(), fmt.Sprintf("ingress-%d", s.steps)
	s.env.Must(s.env.AddService(ctx, name, corev1.ServiceTypeLoadBalancer))
	s.within(15*time.Second, func() { s.env.Must(s.env.Target.Client.Delete(ctx, &corev1.Service{ObjectMeta: s.env.Named(name)})) })
}

// soakPin is a single replica that can run on only one machine.
type soakPin struct {
	app string
	// settled is set once it was ready on an unmarked Node, after that many stops of the VM.
	settled bool
	stops   int
}

func (s *soak) pinReplica(m *soakMachine) {
	if m.pin != nil {
		return
	}
	m.pin = &soakPin{app: s.create(sandbox.Workload{Name: "pinned", Replicas: 1, Edits: []sandbox.PodEdit{sandbox.Selecting(corev1.LabelHostname, m.Name)}})}
	s.within(15*time.Second, func() {
		s.env.Must(s.env.RemoveWorkload(s.env.T.Context(), m.pin.app))
		m.pin = nil
	})
}

func (s *soak) checkPin(m *soakMachine) error {
	switch ctx := s.env.T.Context(); {
	case m.pin == nil:
	case !m.pin.settled && s.env.WorkloadReady(ctx, sandbox.Workload{Name: m.pin.app, Replicas: 1}) == nil:
		node, err := m.Node(ctx)
		m.pin.settled, m.pin.stops = err == nil && !hasOurTaint(node), m.VM().Stops
	case m.pin.settled && m.VM().Stops > m.pin.stops:
		return fmt.Errorf("%s was stopped, though %s can run nowhere else", m.Name, m.pin.app)
	}
	return nil
}
