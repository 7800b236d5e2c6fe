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

// checks returns what a node must pass to take the pod's successor, or nothing if its volumes may not be read.
func (r *room) checks(pod *corev1.Pod) []check {
	volumes, known := r.volumesOf(pod)
	if !known {
		return nil
	}
	affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
	selects := func(node *corev1.Node) bool { matches, _ := affinity.Match(node); return matches }
	// The last two read pods, so they are asked only about nodes that have passed the rest.
	return []check{
		func(node *corev1.Node) string {
			return unless(selects(node), "does not match its node selector or affinity")
		},
		func(node *corev1.Node) string { return unreachableVolume(volumes, node) },
		func(node *corev1.Node) string { return unless(r.up(node.Name), "is not Ready, or is being restarted") },
		func(node *corev1.Node) string { return untolerated(pod, taintsOf(node)) },
		r.topology(pod, selects),
		func(node *corev1.Node) string { return r.crowding(pod, node) },
	}
}

// place puts the pod's successor on the first other node that would take it, or says why none would.
func (r *room) place(pod *corev1.Pod) (cause string) {
	checks := r.checks(pod)
	if checks == nil {
		return "its volumes may not be read"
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
	for _, other := range r.occupants(node) {
		switch {
		case portsClash(pod, other):
			return "has one of its host ports in use"
		case slices.ContainsFunc(antiAffinity(other), func(term corev1.PodAffinityTerm) bool { return termSelects(term, other, pod) }):
			return "has a pod whose anti-affinity keeps it off"
		}
	}
	used := requests(append(r.occupants(node), pod)...)
	for _, name := range slices.Sorted(maps.Keys(requests(pod))) {
		if total := used[name]; total.Cmp(node.Status.Allocatable[name]) > 0 {
			return "has too little free " + strings.Replace(string(name), "pods", "room for pods", 1)
		}
	}
	return ""
}

func (r *room) occupants(node *corev1.Node) []*corev1.Pod {
	all := slices.Concat(r.PodsOn(node.Name), slices.Collect(maps.Values(r.placed)))
	return filter(all, func(pod *corev1.Pod) bool { return !finished(pod) && pod.Spec.NodeName == node.Name })
}

// contested reports whether the rivals' successors could fill every node that has room for the pod's, which has been placed.
func (r *room) contested(pod *corev1.Pod, rivals []*corev1.Pod) bool {
	successor := r.placed[pod.UID]
	delete(r.placed, pod.UID)
	defer func() { r.placed[pod.UID] = successor }()
	checks, demand := r.checks(pod), requests(rivals...)
	// absorbed is the share of the rivals' requests that the nodes so far could take, and still have room for the pod.
	var absorbed float64
	for node := range r.Nodes() {
		if node.Name == r.from || slices.ContainsFunc(checks, func(check check) bool { return check(node) != "" }) {
			continue
		}
		share, used := 1.0, requests(append(r.occupants(node), pod)...)
		for name := range requests(pod) {
			if all, taken, wanted := node.Status.Allocatable[name], used[name], demand[name]; !wanted.IsZero() {
				share = min(share, (all.AsApproximateFloat64()-taken.AsApproximateFloat64())/wanted.AsApproximateFloat64())
			}
		}
		if absorbed += share; absorbed >= 1 {
			return false
		}
	}
	return true
}

// requests adds up those of the pods, and counts each as one of a node's "pods".
func requests(pods ...*corev1.Pod) corev1.ResourceList {
	total := corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(int64(len(pods)), resource.DecimalSI)}
	for _, pod := range pods {
		for name, quantity := range resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true}) {
			if !quantity.IsZero() {
				quantity.Add(total[name])
				total[name] = quantity
			}
		}
	}
	return total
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
