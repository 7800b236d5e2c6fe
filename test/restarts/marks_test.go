package restarts

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

func withTaint(taint corev1.Taint) func(*corev1.Node) {
	return func(node *corev1.Node) { node.Spec.Taints = append(node.Spec.Taints, taint) }
}

func withoutTaint(key string) func(*corev1.Node) {
	return func(node *corev1.Node) {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
	}
}

func withCordon(on bool) func(*corev1.Node) {
	return func(node *corev1.Node) { node.Spec.Unschedulable = on }
}

func withAnnotation(key, value string) func(*corev1.Node) {
	return func(node *corev1.Node) { metav1.SetMetaDataAnnotation(&node.ObjectMeta, key, value) }
}

var (
	earlierTaint = corev1.Taint{Key: "example.com/earlier", Effect: corev1.TaintEffectNoSchedule}
	adminTaint   = corev1.Taint{Key: "example.com/maintenance", Value: "disk", Effect: corev1.TaintEffectNoSchedule}
)

func TestOnlyOurOwnMarksAreUndone(t *testing.T) {
	b := newBench(t)
	b.start()
	b.try(t, trials{
		"a cordon between our read and our patch":  cordonedJustBefore,
		"a taint between our read and our undo":    taintedJustBeforeUndo,
		"our cordon undone as by MCM 0.62":         uncordonedByMCM,
		"our taint removed during the drain":       untainted,
		"scale-down was not disabled":              scaleDownWas(""),
		"scale-down was disabled":                  scaleDownWas("true"),
		"scale-down was expressly enabled":         scaleDownWas("false"),
		"scale-down enabled during the restart":    scaleDownChanged,
		"marks that outlived ledger and record go": orphanedMarks,
	}.
		atEach("taints swapped", []stage{atCordon, atDrain, atStart, atUndo}, taintsSwapped).
		atEach("our cordon lifted and another set", []stage{atDrain, atBoot}, cordonedAnew))
}

func taintsSwapped(tr *trial, s stage) {
	tr.editNode(withTaint(earlierTaint))
	release := tr.reach(s)
	tr.editNode(withoutTaint(earlierTaint.Key))
	tr.editNode(withTaint(adminTaint))
	release()
	tr.expect(endedWell)
}

func cordonedJustBefore(tr *trial) {
	pod := tr.pod("app")
	tr.node.Spec.Unschedulable = true
	tr.justBefore(tr.TargetProxy.Gate(), "patch nodes", tr.m.NodeName, sim.Fault{}, func() error { return tr.m.UpdateNode(tr.T.Context(), withCordon(true)) })
	tr.optIn()
	tr.expect(waitingFor(record.NodeCordoned, ""))
	tr.expectSpared(pod)
}

func taintedJustBeforeUndo(tr *trial) {
	release := tr.reach(atBoot)
	withTaint(adminTaint)(tr.node)
	tr.justBefore(tr.TargetProxy.Gate(), "patch nodes", tr.m.NodeName, sim.Fault{}, func() error { return tr.m.UpdateNode(tr.T.Context(), withTaint(adminTaint)) })
	release()
	tr.expect(endedWell)
}

// liftCordon returns once the controller has noted that the cordon is no longer its own.
func (tr *trial) liftCordon() {
	tr.T.Helper()
	tr.editNode(withCordon(false))
	tr.until("the cordon is disowned", func() bool {
		marks, err := record.Decode[record.Marks](tr.Node(tr.m).Annotations[record.MarksAnnotation])
		return err == nil && !marks.Cordoned
	})
}

func uncordonedByMCM(tr *trial) {
	release := tr.reach(atDrain)
	tr.liftCordon()
	tr.until("only our taint keeps pods away", func() bool { return len(tr.Node(tr.m).Spec.Taints) == 1 })

	hopeful := tr.m.NewPod(tr.name("hopeful"))
	hopeful.Spec.NodeName, hopeful.Spec.NodeSelector = "", map[string]string{corev1.LabelHostname: tr.m.Name}
	tr.Must(tr.Target.Client.Create(tr.T.Context(), hopeful))
	tr.until("the scheduler has turned the pod away", func() bool {
		pod, err := tr.Target.Clientset.CoreV1().Pods(tr.Namespace).Get(tr.T.Context(), hopeful.Name, metav1.GetOptions{})
		return err == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Reason == corev1.PodReasonUnschedulable && strings.Contains(c.Message, "taint")
		})
	})
	release()
	tr.expect(endedWell)
	tr.expectSpared(hopeful)
}

func cordonedAnew(tr *trial, s stage) {
	h := held{tr, s, tr.reach(s)}
	tr.liftCordon()
	tr.editNode(withCordon(true))
	h.finish(calledOff(s, waitingFor(record.NodeCordoned, ""), false))
}

func untainted(tr *trial) {
	release := tr.reach(atDrain)
	tr.editNode(withoutTaint(record.Taint))
	tr.until("the restart is given up", func() bool { return tr.announced("someone removed our taint") })
	release()
	tr.expect(waitingFor(record.DrainBlocked, "not begun before"))
	if r := tr.Record(tr.m); r.DrainFailures != 1 || r.NotBefore.Sub(r.Time) < 9*time.Minute {
		tr.T.Errorf("want the backoff of a drain that timed out, got %+v", r)
	}
}

func scaleDownWas(earlier string) func(*trial) {
	return func(tr *trial) {
		if earlier != "" {
			tr.editNode(withAnnotation(record.ScaleDownDisabled, earlier))
		}
		release := tr.reach(atDrain)
		if node := tr.Node(tr.m); node.Annotations[record.ScaleDownDisabled] != "true" || !node.Spec.Unschedulable || !hasOurMarks(node) {
			tr.T.Errorf("during the drain the Node is %+v", marksOf(node))
		}
		release()
		tr.expect(endedWell)
	}
}

func scaleDownChanged(tr *trial) {
	release := tr.reach(atBoot)
	tr.editNode(withAnnotation(record.ScaleDownDisabled, "false"))
	release()
	tr.expect(endedWell)
}

func orphanedMarks(tr *trial) {
	marks, err := record.Marks{Cordoned: true}.Encode()
	tr.Must(err)
	tr.set(sandbox.Policy{"mode": "disabled"})
	tr.Must(tr.m.UpdateNode(tr.T.Context(), func(node *corev1.Node) {
		withCordon(true)(node)
		withTaint(corev1.Taint{Key: record.Taint, Effect: corev1.TaintEffectNoSchedule})(node)
		withAnnotation(record.ScaleDownDisabled, "true")(node)
		withAnnotation(record.MarksAnnotation, marks)(node)
	}))
	tr.expect(notOptedIn)
}
