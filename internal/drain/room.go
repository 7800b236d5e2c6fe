package drain

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

var (
	cordon   = corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	ourMarks = []corev1.Taint{cordon, {Key: record.Taint, Effect: corev1.TaintEffectNoSchedule}}
)

// room finds nodes for the successors of one node's pods. Each takes what the later ones cannot have.
type room struct {
	Cluster
	from string
	up   func(node string) bool
	// placed holds the successors, each on the node that was found for it, by the pod that it succeeds.
	placed map[types.UID]*corev1.Pod
}

// check says what keeps a successor off a node, as the end of a sentence about the node, or returns "".
type check func(*corev1.Node) string

// place puts the pod's successor on the first other node that would take it, or says why none would.
func (r *room) place(pod *corev1.Pod) (cause string) {
	volumes, known := r.volumesOf(pod)
	if !known {
		return "its volumes may not be read"
	}
	affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
	selects := func(node *corev1.Node) bool { matches, _ := affinity.Match(node); return matches }
	// The last two read pods, so they are asked only about nodes that have passed the rest.
	checks := []check{
		func(node *corev1.Node) string {
			return unless(selects(node), "does not match its node selector or affinity")
		},
		func(node *corev1.Node) string { return unreachableVolume(volumes, node) },
		func(node *corev1.Node) string { return unless(r.up(node.Name), "is not Ready, or is being restarted") },
		func(node *corev1.Node) string { return untolerated(pod, taintsOf(node)) },
		r.topology(pod, selects),
		func(node *corev1.Node) string { return r.crowding(pod, node) },
	}
	cause, furthest := "there is no other node", -1
nodes:
	for node := range r.Nodes() {
		if node.Name == r.from {
			continue
		}
		for i, check := range checks {
			if why := check(node); why != "" {
				if i > furthest {
					cause, furthest = "node "+node.Name+", which comes closest, "+why, i
				}
				continue nodes
			}
		}
		successor := *pod
		successor.Spec.NodeName = node.Name
		r.placed[pod.UID] = &successor
		return ""
	}
	return cause
}

func unless(holds bool, otherwise string) string {
	if holds {
		return ""
	}
	return otherwise
}

func taintsOf(node *corev1.Node) []corev1.Taint {
	if node.Spec.Unschedulable {
		return append(slices.Clone(node.Spec.Taints), cordon)
	}
	return node.Spec.Taints
}

func untolerated(pod *corev1.Pod, taints []corev1.Taint) string {
	repels := func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }
	taint, found := schedulinghelper.FindMatchingUntoleratedTaint(klog.Background(), taints, pod.Spec.Tolerations, repels, true)
	return unless(!found, "has the taint "+taint.Key)
}

// volumesOf leaves out ephemeral volumes, which the successor gets anew.
func (r *room) volumesOf(pod *corev1.Pod) (volumes []*corev1.PersistentVolume, known bool) {
	for _, volume := range pod.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			bound, known := r.Volume(pod.Namespace, claim.ClaimName)
			if !known {
				return nil, false
			} else if bound != nil {
				volumes = append(volumes, bound)
			}
		}
	}
	return volumes, true
}

func unreachableVolume(volumes []*corev1.PersistentVolume, node *corev1.Node) string {
	for _, volume := range volumes {
		// Volumes from before CSI have their zones in a label.
		zones := cmp.Or(volume.Labels[corev1.LabelTopologyZone], volume.Labels[corev1.LabelFailureDomainBetaZone])
		reaches := zones == "" || slices.Contains(strings.Split(zones, "__"), node.Labels[corev1.LabelTopologyZone])
		if affinity := volume.Spec.NodeAffinity; reaches && affinity != nil && affinity.Required != nil {
			reaches, _ = schedulinghelper.MatchNodeSelectorTerms(node, affinity.Required)
		}
		if !reaches {
			return "cannot reach its volume " + volume.Name
		}
	}
	return ""
}

// crowding says what the node's pods, and the successors placed there, leave too little of.
func (r *room) crowding(pod *corev1.Pod, node *corev1.Node) string {
	used := requests(pod)
	wanted := slices.Sorted(maps.Keys(used))
	for _, other := range slices.Concat(r.PodsOn(node.Name), slices.Collect(maps.Values(r.placed))) {
		switch {
		case finished(other) || other.Spec.NodeName != node.Name:
			continue
		case portsClash(pod, other):
			return "has one of its host ports in use"
		case slices.ContainsFunc(antiAffinity(other), func(term corev1.PodAffinityTerm) bool { return termSelects(term, other, pod) }):
			return "has a pod whose anti-affinity keeps it off"
		}
		for name, quantity := range requests(other) {
			quantity.Add(used[name])
			used[name] = quantity
		}
	}
	for _, name := range wanted {
		if total := used[name]; total.Cmp(node.Status.Allocatable[name]) > 0 {
			return "has too little free " + strings.Replace(string(name), "pods", "room for pods", 1)
		}
	}
	return ""
}

// requests counts the pod itself as one of a node's "pods".
func requests(pod *corev1.Pod) corev1.ResourceList {
	list := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true})
	maps.DeleteFunc(list, func(_ corev1.ResourceName, quantity resource.Quantity) bool { return quantity.IsZero() })
	list[corev1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
	return list
}

func hostPorts(pod *corev1.Pod) (ports []corev1.ContainerPort) {
	sidecars := filter(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.RestartPolicy != nil })
	for _, container := range append(sidecars, pod.Spec.Containers...) {
		ports = append(ports, filter(container.Ports, func(port corev1.ContainerPort) bool { return port.HostPort > 0 })...)
	}
	return ports
}

func portsClash(pod, other *corev1.Pod) bool {
	anyAddress := func(port corev1.ContainerPort) bool { return port.HostIP == "" || port.HostIP == "0.0.0.0" }
	return slices.ContainsFunc(hostPorts(pod), func(a corev1.ContainerPort) bool {
		return slices.ContainsFunc(hostPorts(other), func(b corev1.ContainerPort) bool {
			return a.HostPort == b.HostPort && a.Protocol == b.Protocol && (a.HostIP == b.HostIP || anyAddress(a) || anyAddress(b))
		})
	})
}
