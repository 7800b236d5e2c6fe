package restarts

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

func ownedBy(apiVersion, kind string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.OwnerReferences[0].APIVersion, pod.OwnerReferences[0].Kind = apiVersion, kind
	}
}

func podAnnotated(key, value string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value) }
}

func ofApp(app string) func(*corev1.Pod) { return func(pod *corev1.Pod) { pod.Labels["app"] = app } }

func ownerless(pod *corev1.Pod) { pod.OwnerReferences = nil }

func staying(pod *corev1.Pod) { pod.Labels[staysLabel] = "" }

func claiming(pod *corev1.Pod) {
	pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
		PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: pod.Name},
	}}}
}

// budget returns once the disruption controller has counted the app's healthy pods.
func (tr *trial) budget(short, app string, minAvailable, healthy int32) *policyv1.PodDisruptionBudget {
	tr.T.Helper()
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: tr.Named(tr.name(short)), Spec: policyv1.PodDisruptionBudgetSpec{
		MinAvailable: new(intstr.FromInt32(minAvailable)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}},
	}}
	tr.Must(tr.Target.Client.Create(tr.T.Context(), budget))
	tr.until("the budget is counted", func() bool {
		tr.Must(tr.Target.Client.Get(tr.T.Context(), client.ObjectKeyFromObject(budget), budget))
		return budget.Status.ObservedGeneration > 0 && budget.Status.CurrentHealthy == healthy
	})
	return budget
}

func (tr *trial) awaitVolumes(n int) {
	tr.T.Helper()
	tr.until("the volumes are attached", func() bool { return len(tr.Node(tr.m).Status.VolumesAttached) == n })
}

func TestDrain(t *testing.T) {
	b := newBench(t)
	b.start()
	b.try(t, trials{
		"static, DaemonSet and finished pods stay":  podsThatStay,
		"a budget sets the pace":                    pacedByBudget,
		"a namesake on another node is spared":      namesake,
		"a pod that lands late is evicted first":    latePod,
		"a blocker that lands late spares the rest": lateBlocker,
		"the stop waits for a volume":               slowVolume,
		"a reboot during the drain begins it anew":  rebootedMidway,

		"a pod of no controller blocks": blockedBy("has no controller", ownerless),
		"a running Job blocks":          blockedBy("belongs to a Job", ownedBy("batch/v1", "Job")),
		"safe-to-evict false blocks":    blockedBy("has the annotation cluster-autoscaler", podAnnotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")),
		"do-not-disrupt blocks":         blockedBy("has the annotation karpenter", podAnnotated("karpenter.sh/do-not-disrupt", "true")),
		"a spent budget blocks":         blockedByBudgets("is under the disruption budget", 1),
		"two budgets block":             blockedByBudgets("is under two disruption budgets", 0, 0),
	})
}

func podsThatStay(tr *trial) {
	done := tr.pod("done", staying, ownedBy("batch/v1", "Job"))
	tr.Must(sandbox.UpdateStatus(tr.T.Context(), tr.Target.Client, done, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded }))
	stay := []*corev1.Pod{
		done,
		tr.pod("static", staying, ownerless, podAnnotated(corev1.MirrorPodAnnotationKey, "hash")),
		tr.pod("daemon", staying, claiming, ownedBy("apps/v1", "DaemonSet")),
	}
	tr.pod("scratch", func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	})
	tr.awaitVolumes(1)
	tr.optIn()
	tr.expect(endedWell)
	tr.expectSpared(stay...)
}

// pacedByBudget has both pods of a ReplicaSet on the node, and room for their successors only after a while.
func pacedByBudget(tr *trial) {
	app, room := tr.name("web"), tr.m.Pool.Name+".example.com/room"
	pods := []*corev1.Pod{tr.pod("web-0", ownerless, ofApp(app)), tr.pod("web-1", ownerless, ofApp(app))}
	set := tr.NewReplicaSet(app, 2)
	set.Spec.Template.Spec.NodeSelector[room] = "yes"
	tr.Must(tr.Target.Client.Create(tr.T.Context(), set))
	tr.budget("budget", app, 1, 2)
	tr.optIn()

	tr.awaitMessage(pods[1].Name + " cannot be evicted without breaking its disruption budget")
	tr.awaitPasses()
	tr.expectSpared(pods[1])
	tr.Must(tr.bench.spare.UpdateNode(tr.T.Context(), func(node *corev1.Node) { node.Labels[room] = "yes" }))
	tr.expect(endedWell)
}

func namesake(tr *trial) {
	first := tr.pod("db-0", ownedBy("apps/v1", "StatefulSet"))
	second, ctx := tr.bench.spare.NewPod(first.Name), tr.T.Context()
	made := make(chan *corev1.Pod, 1)
	tr.justBefore(tr.TargetProxy.Gate(), "create pods/eviction", first.Name, sim.Fault{}, func() error {
		defer func() { made <- second }()
		return errors.Join(tr.Target.Client.Delete(ctx, first, client.GracePeriodSeconds(0)), tr.Target.Client.Create(ctx, second))
	})
	tr.optIn()
	tr.expect(endedWell)
	tr.expectSpared(<-made)
}

// landLate binds a pod to the drained node after one stop was throttled, and so before the last check of the next.
func (tr *trial) landLate(pods ...*corev1.Pod) {
	tr.justBefore(tr.AWS.Gate(), "StopInstances", tr.m.Name, sim.Fault{Fail: sim.Throttle}, func() (err error) {
		for _, pod := range pods {
			err = errors.Join(err, tr.Target.Client.Create(tr.T.Context(), pod.DeepCopy()))
		}
		return err
	})
}

func latePod(tr *trial) {
	pod := tr.m.NewPod(tr.name("late"))
	tr.landLate(pod)
	tr.optIn()
	tr.expect(endedWell)
	if len(callsTo(tr.TargetProxy.Gate(), "create pods/eviction", pod.Name)) == 0 {
		tr.T.Error("the late pod was not evicted")
	}
}

func lateBlocker(tr *trial) {
	bare, other := tr.m.NewPod(tr.name("bare")), tr.m.NewPod(tr.name("other"))
	ownerless(bare)
	tr.landLate(bare, other)
	tr.optIn()
	tr.awaitMessage(bare.Name + " has no controller")
	tr.awaitPasses()
	for _, pod := range []*corev1.Pod{bare, other} {
		if len(callsTo(tr.TargetProxy.Gate(), "create pods/eviction", pod.Name)) > 0 {
			tr.T.Errorf("pod %s was evicted for a drain that cannot finish", pod.Name)
		}
	}
	tr.Must(tr.Target.Client.Delete(tr.T.Context(), bare))
	tr.expect(endedWell)
}

func (tr *trial) stuckVolume() (release func()) {
	tr.T.Helper()
	tr.pod("db", claiming)
	tr.awaitVolumes(1)
	return tr.behaving(sandbox.Behavior{StuckVolumes: true})
}

func slowVolume(tr *trial) {
	release := tr.stuckVolume()
	tr.optIn()
	tr.awaitMessage("is still attached")
	tr.awaitPasses()
	tr.Must(tr.vmIs(ending{}))
	release()
	tr.expect(endedWell)
}

func rebootedMidway(tr *trial) {
	release := tr.reach(atDrain)
	tr.m.Behave(sandbox.Behavior{StuckPods: true, Seamless: true})
	tr.AWS.Reboot(tr.m.Name)
	tr.until("the restart is given up", func() bool { return tr.announced("the node has booted since it began") })
	release()
	tr.expect(endedWell)
}

// expectBlocked expects that no drain begins until the obstacle is deleted.
func (tr *trial) expectBlocked(pod *corev1.Pod, why string, obstacle client.Object) {
	tr.T.Helper()
	bystander := tr.pod("bystander")
	tr.optIn()
	tr.expectNotBegun(waitingFor(record.DrainBlocked, pod.Namespace+"/"+pod.Name+" "+why))
	tr.expectSpared(pod, bystander)
	tr.Must(tr.Target.Client.Delete(tr.T.Context(), obstacle))
	tr.expect(endedWell)
}

func blockedBy(why string, edit func(*corev1.Pod)) func(*trial) {
	return func(tr *trial) {
		pod := tr.pod("blocker", edit)
		tr.expectBlocked(pod, why, pod)
	}
}

func blockedByBudgets(why string, minAvailable ...int32) func(*trial) {
	return func(tr *trial) {
		pod := tr.pod("guarded")
		var budget *policyv1.PodDisruptionBudget
		for i, least := range minAvailable {
			budget = tr.budget("budget-"+string(rune('a'+i)), pod.Name, least, 1)
		}
		tr.expectBlocked(pod, why, budget)
	}
}
