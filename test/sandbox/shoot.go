package sandbox

import (
	"context"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Gardener's labels: of the Nodes that take system pods, and of the DaemonSets that a node cannot work without.
const (
	SystemComponentsLabel  = "worker.gardener.cloud/system-components"
	CriticalComponentLabel = "node.gardener.cloud/critical-component"
)

// AddZones creates a pool that takes system pods, with a MachineDeployment of the given size in each zone.
func (e *Env) AddZones(ctx context.Context, spec PoolSpec, zones int) (pools []*Pool, err error) {
	spec.Labels = maps.Collect(maps.All(spec.Labels))
	spec.Labels[SystemComponentsLabel] = "true"
	for spec.Zone = 1; spec.Zone <= zones; spec.Zone++ {
		pool, err := e.AddPool(ctx, spec)
		if err != nil {
			return nil, err
		}
		pools = append(pools, pool)
	}
	return pools, nil
}

// SystemWorkloads are shaped like those that Gardener and its Calico extension put in a shoot of two nodes or more.
func SystemWorkloads(zones int, start time.Duration) []Workload {
	slow, system, critical := PodBehavior{StartTime: start}, Selecting(SystemComponentsLabel, "true"), Priority("system-cluster-critical")
	daemon := []PodEdit{ToleratingAll, Labelled(CriticalComponentLabel, "true"), Priority("system-node-critical")}
	return []Workload{
		{Name: "calico-node", Kind: DaemonSet, MilliCPU: 250, Pods: slow, Edits: daemon},
		{Name: "kube-proxy", Kind: DaemonSet, MilliCPU: 20, Edits: daemon},
		{Name: "calico-typha", Replicas: 2, MilliCPU: 100, Budget: true, Pods: slow, Edits: []PodEdit{system, critical, ToleratingAll, HostPort(5473)}},
		{Name: "calico-kube-controllers", Replicas: 1, MilliCPU: 10, Budget: true, Pods: slow, Edits: []PodEdit{system, critical, ToleratingAll}},
		{Name: "coredns", Replicas: 2, MilliCPU: 50, Budget: true, Pods: slow, Edits: []PodEdit{system, critical, SpreadOverZones(min(2, zones))}},
		{Name: "metrics-server", Replicas: 2, MilliCPU: 50, Budget: true, Pods: slow, Edits: []PodEdit{system, critical, SpreadOverZones(min(2, zones))}},
		{Name: "vpn-shoot", Replicas: 1, MilliCPU: 100, Pods: slow, Edits: []PodEdit{system, critical}},
	}
}

// UserWorkloads and the SystemWorkloads together request about three quarters of the nodes' CPU. Their slowest pods take that long to start or to end.
func UserWorkloads(zones, nodes int, slow time.Duration) []Workload {
	var volumes []int
	for zone := range zones {
		volumes = append(volumes, zone+1)
	}
	return []Workload{
		{Name: "web", Replicas: 2, MilliCPU: 300, Pods: PodBehavior{StartTime: slow}},
		{Name: "search", Replicas: 2, MilliCPU: 200, Pods: PodBehavior{StartTime: slow}},
		{Name: "api", Replicas: 3, MilliCPU: 100, Budget: true, Pods: PodBehavior{StartTime: slow / 4}},
		{Name: "db", Kind: StatefulSet, VolumeZones: volumes, MilliCPU: 400, Budget: true, Pods: PodBehavior{StartTime: slow / 2, EndTime: slow / 4}},
		{Name: "queue", Replicas: 2, MilliCPU: 100, Pods: PodBehavior{EndTime: slow / 2}, Edits: []PodEdit{GracePeriod(2 * time.Minute)}},
		{Name: "dashboard", Replicas: 1, MilliCPU: 100, Pods: PodBehavior{StartTime: slow / 4}},
		{Name: "worker", Replicas: 6*nodes - 8, MilliCPU: 500, Pods: PodBehavior{StartTime: slow / 4}},
	}
}

// ToleratingAll lets pods on a node whatever its taints, and so past a cordon.
func ToleratingAll(pod *corev1.PodTemplateSpec) {
	pod.Spec.Tolerations = []corev1.Toleration{
		{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule},
		{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute},
	}
}

// OneToANode is a required anti-affinity among a workload's pods.
func OneToANode(pod *corev1.PodTemplateSpec) {
	pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: siblings(pod)}},
	}}
}

// SpreadOverZones is Gardener's spread: a must for zones, and a wish for nodes.
func SpreadOverZones(minZones int) PodEdit {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
			{TopologyKey: corev1.LabelTopologyZone, MaxSkew: 1, MinDomains: new(int32(minZones)), WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: siblings(pod)},
			{TopologyKey: corev1.LabelHostname, MaxSkew: 1, WhenUnsatisfiable: corev1.ScheduleAnyway, LabelSelector: siblings(pod)},
		}
	}
}

func siblings(pod *corev1.PodTemplateSpec) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{AppLabel: pod.Labels[AppLabel]}}
}

// Selecting keeps pods to the Nodes with a label.
func Selecting(key, value string) PodEdit {
	return func(pod *corev1.PodTemplateSpec) { pod.Spec.NodeSelector[key] = value }
}

// Labelled gives pods a label.
func Labelled(key, value string) PodEdit {
	return func(pod *corev1.PodTemplateSpec) { pod.Labels[key] = value }
}

// Priority gives pods a priority class.
func Priority(class string) PodEdit {
	return func(pod *corev1.PodTemplateSpec) { pod.Spec.PriorityClassName = class }
}

// HostPort has pods take a port of their node.
func HostPort(port int32) PodEdit {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: port, HostPort: port}}
	}
}

// GracePeriod is how long pods may take to end. How long they do take is their PodBehavior.
func GracePeriod(period time.Duration) PodEdit {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.TerminationGracePeriodSeconds = new(int64(period.Seconds()))
	}
}
