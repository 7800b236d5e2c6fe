package sandbox

import (
	"context"
	"errors"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// IgnoredPodLabel on a pod hides it from the simulated nodes, so that its status is the caller's.
const IgnoredPodLabel = "sandbox.test/ignored"

// PodTemplate is a pod with the label app=name that can be scheduled only to the Env's nodes.
func (e *Env) PodTemplate(name string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": name}},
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
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func podEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// runPods starts the node's new pods, and confirms the end of those that were deleted.
func (k *kubelet) runPods(ctx context.Context, behavior Behavior) error {
	var errs []error
	for _, pod := range k.env.nodes.podsOn(k.NodeName) {
		var err error
		switch {
		case pod.DeletionTimestamp != nil:
			if !behavior.StuckPods {
				err = k.env.Target.Client.Delete(ctx, pod, client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID})
			}
		case !podEnded(pod) && !PodReady(pod) && !behavior.holds(BecomeReady):
			now := metav1.Now()
			pod.Status.Phase, pod.Status.StartTime, pod.Status.Conditions = corev1.PodRunning, &now, nil
			for _, kind := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
				pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: now})
			}
			err = k.env.Target.Client.Status().Update(ctx, pod)
		}
		errs = append(errs, client.IgnoreNotFound(err))
	}
	return errors.Join(errs...)
}

// attachVolumes lists a volume on the Node for each claim of its pods. The claim need not exist.
func (k *kubelet) attachVolumes(node *corev1.Node, behavior Behavior) {
	var names []corev1.UniqueVolumeName
	if behavior.StuckVolumes {
		names = node.Status.VolumesInUse
	}
	for _, pod := range k.env.nodes.podsOn(k.NodeName) {
		for _, volume := range pod.Spec.Volumes {
			if claim := volume.PersistentVolumeClaim; claim != nil && !podEnded(pod) {
				names = append(names, corev1.UniqueVolumeName("kubernetes.io/csi/disk.sandbox.test^"+claim.ClaimName))
			}
		}
	}
	slices.Sort(names)
	node.Status.VolumesInUse, node.Status.VolumesAttached = slices.Compact(names), nil
	for _, name := range node.Status.VolumesInUse {
		node.Status.VolumesAttached = append(node.Status.VolumesAttached, corev1.AttachedVolume{Name: name})
	}
}
