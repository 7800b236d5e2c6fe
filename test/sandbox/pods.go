package sandbox

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
)

// IgnoredPodLabel on a pod hides it from the simulated nodes, so that its status is the caller's.
const IgnoredPodLabel = "sandbox.test/ignored"

// AppLabel holds the name of a pod's workload.
const AppLabel = "app"

// PodTemplate is a pod with the label app=name that can be scheduled only to the Env's nodes.
func (e *Env) PodTemplate(name string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{AppLabel: name}},
		Spec: corev1.PodSpec{
			NodeSelector: map[string]string{EnvLabel: e.Namespace},
			Containers:   []corev1.Container{{Name: "main", Image: "registry.example/app:v1"}},
		},
	}
}

// NewPod returns, without creating it, a pod on this node that seems to belong to a ReplicaSet.
func (m *Machine) NewPod(name string) *corev1.Pod {
	template := m.env.PodTemplate(name)
	pod := &corev1.Pod{ObjectMeta: m.env.Named(name), Spec: template.Spec}
	pod.Labels, pod.Spec.NodeName = template.Labels, m.NodeName
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: name, UID: uuid.NewUUID(), Controller: new(true)}}
	return pod
}

// NewReplicaSet returns, without creating it, a workload for a target with Controllers and Scheduler.
func (e *Env) NewReplicaSet(name string, replicas int32) *appsv1.ReplicaSet {
	template := e.PodTemplate(name)
	return &appsv1.ReplicaSet{ObjectMeta: e.Named(name), Spec: appsv1.ReplicaSetSpec{
		Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template,
	}}
}

// PodReady reports whether a pod has the condition Ready.
func PodReady(pod *corev1.Pod) bool {
	return podCondition(pod, corev1.PodReady).Status == corev1.ConditionTrue
}

// Unschedulable reports whether the scheduler has found no node for a pod.
func Unschedulable(pod *corev1.Pod) bool {
	return podCondition(pod, corev1.PodScheduled).Reason == corev1.PodReasonUnschedulable && pod.Spec.NodeName == ""
}

func podEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

const diskDriver = "disk.sandbox.test"

// attachVolumes lists a volume on the Node for each claim of its pods. The claim need not exist.
func (k *kubelet) attachVolumes(node *corev1.Node, behavior Behavior) {
	var names []corev1.UniqueVolumeName
	if behavior.StuckVolumes {
		names = node.Status.VolumesInUse
	}
	for _, pod := range k.env.nodes.podsOn(k.NodeName) {
		for _, volume := range pod.Spec.Volumes {
			if claim := volume.PersistentVolumeClaim; claim != nil && !podEnded(pod) {
				names = append(names, corev1.UniqueVolumeName("kubernetes.io/csi/"+diskDriver+"^"+claim.ClaimName))
			}
		}
	}
	slices.Sort(names)
	node.Status.VolumesInUse, node.Status.VolumesAttached = slices.Compact(names), nil
	for _, name := range node.Status.VolumesInUse {
		node.Status.VolumesAttached = append(node.Status.VolumesAttached, corev1.AttachedVolume{Name: name})
	}
}
