package sandbox

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// initBackoff is how long a node waits before it runs an init container again.
const initBackoff = time.Second

// InstallNodeWipe installs the chart's part for a target cluster, with the node wipe. Its rights go to
// the ServiceAccount kube-system/userdata-scrubber. Its pods need Controllers and Scheduler.
func (c *Cluster) InstallNodeWipe(ctx context.Context) error {
	helm, err := Tool("helm")
	if err != nil {
		return err
	}
	top, err := Root()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, helm, "upgrade", "--install", "userdata-scrubber", filepath.Join(top, "charts", "userdata-scrubber"),
		"--kubeconfig="+c.Kubeconfig, "--namespace="+metav1.NamespaceSystem, "--set=target.rbacOnly=true,nodeWipe.enabled=true")
	cmd.Env = []string{"HOME=" + c.dir}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("install the node wipe: %w\n%s", err, out)
	}
	return nil
}

// usesHost picks the pods whose init container a node really runs.
func usesHost(pod *corev1.Pod) bool {
	return len(pod.Spec.InitContainers) == 1 && slices.Contains(pod.Spec.InitContainers[0].Args, "wipe-host")
}

func initialized(pod *corev1.Pod) bool {
	statuses := pod.Status.InitContainerStatuses
	return len(statuses) > 0 && statuses[0].Ready
}

// initialize runs the init container, and reports it as a kubelet does.
func (k *kubelet) initialize(ctx context.Context, pod *corev1.Pod, behavior Behavior) error {
	container := pod.Spec.InitContainers[0]
	status := corev1.ContainerStatus{Name: container.Name, Image: container.Image}
	switch wait := initBackoff - time.Since(k.initRuns[pod.UID]); {
	case behavior.InitWaits != "":
		status.State.Waiting = &corev1.ContainerStateWaiting{Reason: behavior.InitWaits, Message: fmt.Sprintf("image %q", container.Image)}
	case wait > 0:
		time.AfterFunc(wait, k.wake)
		return nil
	default:
		code, message, err := RunInitContainer(ctx, k.Disk(), pod.Spec)
		if err != nil {
			return err
		}
		k.initRuns = map[types.UID]time.Time{pod.UID: time.Now()}
		ended := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: int32(code), Message: message, Reason: "Completed"}}
		if status.State, status.Ready = ended, code == 0; code != 0 {
			ended.Terminated.Reason = "Error"
			status.State, status.LastTerminationState = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}, ended
			time.AfterFunc(initBackoff, k.wake)
		}
	}
	statuses := []corev1.ContainerStatus{status}
	if equality.Semantic.DeepEqual(statuses, pod.Status.InitContainerStatuses) {
		return nil
	}
	pod.Status.InitContainerStatuses = statuses
	return k.env.Target.Client.Status().Update(ctx, pod)
}
