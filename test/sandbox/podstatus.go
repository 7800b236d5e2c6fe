package sandbox

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Never is a PodBehavior's time that holds the pods until the behaviour is replaced.
const Never = 1000 * time.Hour

// PodBehavior is how a workload's pods depart from ones that start and end at once.
type PodBehavior struct {
	// StartTime is from the start of a pod's containers until it is Ready, and EndTime from its deletion until it is gone.
	StartTime, EndTime time.Duration
	// BrokenByReboot keeps a pod that has been through a reboot from getting Ready again.
	BrokenByReboot bool
	// StaleAfterReboot has a pod show as Ready, in the containers of the earlier boot.
	StaleAfterReboot bool
}

// BehavePods replaces the behaviour of the pods whose AppLabel has that value.
func (e *Env) BehavePods(app string, behavior PodBehavior) {
	e.podBehaviors.Store(app, behavior)
	for _, m := range e.Machines() {
		m.wake()
	}
}

func (e *Env) behaviorOf(pod *corev1.Pod) PodBehavior {
	stored, _ := e.podBehaviors.Load(pod.Labels[AppLabel])
	behavior, _ := stored.(PodBehavior)
	return behavior
}

// podStage is a pod's start in one boot or, with no boot, its end.
type podStage struct {
	pod  types.UID
	boot string
}

// lasted reports whether a stage has taken its time. If not, it wakes the kubelet when it has.
func (k *kubelet) lasted(stage podStage, takes time.Duration) bool {
	if k.podsSince == nil {
		k.podsSince = map[podStage]time.Time{}
	}
	if k.podsSince[stage].IsZero() {
		k.podsSince[stage] = time.Now()
	}
	left := takes - time.Since(k.podsSince[stage])
	if left > 0 && takes != Never {
		time.AfterFunc(left, k.wake)
	}
	return left <= 0
}

// runPods starts the node's pods, anew after each boot, and confirms the end of those that were deleted.
func (k *kubelet) runPods(ctx context.Context, boot string, node Behavior) error {
	var errs []error
	for _, pod := range k.env.nodes.podsOn(k.NodeName) {
		behavior := k.env.behaviorOf(pod)
		switch {
		case pod.DeletionTimestamp != nil:
			if !node.StuckPods && k.lasted(podStage{pod: pod.UID}, behavior.EndTime) {
				errs = append(errs, client.IgnoreNotFound(k.env.Target.Client.Delete(ctx, pod, client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID})))
			}
		case usesHost(pod) && !initialized(pod):
			errs = append(errs, client.IgnoreNotFound(k.initialize(ctx, pod, node)))
		case !podEnded(pod) && !node.holds(BecomeReady):
			errs = append(errs, k.report(ctx, pod, func() { k.runContainers(pod, boot, behavior) }))
		}
	}
	return errors.Join(errs...)
}

func (k *kubelet) runContainers(pod *corev1.Pod, boot string, behavior PodBehavior) {
	earlier := pod.Status.ContainerStatuses
	rebooted := len(earlier) > 0 && !strings.HasSuffix(earlier[0].ContainerID, boot)
	switch {
	case rebooted && behavior.StaleAfterReboot:
		setPodReady(pod, true)
		return
	case rebooted && PodReady(pod):
		setPodReady(pod, false) // so that even the shortest reboot shows
		return
	case rebooted || len(earlier) == 0:
		startContainers(pod, boot)
	}
	broken := behavior.BrokenByReboot && pod.Status.ContainerStatuses[0].RestartCount > 0
	setPodReady(pod, PodReady(pod) || !broken && k.lasted(podStage{pod.UID, boot}, behavior.StartTime))
}

func startContainers(pod *corev1.Pod, boot string) {
	now, restarts := metav1.Now(), int32(0)
	if earlier := pod.Status.ContainerStatuses; len(earlier) > 0 {
		restarts = earlier[0].RestartCount + 1
	} else {
		pod.Status.Phase, pod.Status.StartTime = corev1.PodRunning, &now
		setPodConditions(pod, corev1.ConditionTrue, corev1.PodScheduled, corev1.PodInitialized)
	}
	pod.Status.ContainerStatuses = nil
	for _, container := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: container.Name, Image: container.Image, ContainerID: "containerd://" + container.Name + "-" + boot,
			RestartCount: restarts, Started: new(true), State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}},
		})
	}
}

// losePods takes the readiness of the pods of a node that is down.
func (k *kubelet) losePods(ctx context.Context) error {
	var errs []error
	for _, pod := range k.env.nodes.podsOn(k.NodeName) {
		if PodReady(pod) {
			errs = append(errs, k.report(ctx, pod, func() { setPodReady(pod, false) }))
		}
	}
	return errors.Join(errs...)
}

// report writes the pod's status if change alters it.
func (k *kubelet) report(ctx context.Context, pod *corev1.Pod, change func()) error {
	before := pod.Status.DeepCopy()
	if change(); equality.Semantic.DeepEqual(before, &pod.Status) {
		return nil
	}
	return client.IgnoreNotFound(k.env.Target.Client.Status().Update(ctx, pod))
}

func setPodReady(pod *corev1.Pod, ready bool) {
	status := corev1.ConditionFalse
	if ready {
		status = corev1.ConditionTrue
	}
	setPodConditions(pod, status, corev1.ContainersReady, corev1.PodReady)
	for i := range pod.Status.ContainerStatuses {
		pod.Status.ContainerStatuses[i].Ready = ready
	}
}

func setPodConditions(pod *corev1.Pod, status corev1.ConditionStatus, kinds ...corev1.PodConditionType) {
	for _, kind := range kinds {
		if podCondition(pod, kind).Status != status {
			pod.Status.Conditions = append(
				slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }),
				corev1.PodCondition{Type: kind, Status: status, LastTransitionTime: metav1.Now()},
			)
		}
	}
}

func podCondition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.PodCondition{}
}
