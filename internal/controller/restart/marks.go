package restart

import (
	"cmp"
	"context"
	"slices"
	"time"

	mcm "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cycle"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// fetchNode reads the Node past the cache, and keeps our marks on it true.
func (r *run) fetchNode(ctx context.Context) (err error) {
	if r.node, err = r.source.FreshNode(ctx, r.state.Node); r.node == nil {
		return err
	}
	// Our cordon may have been undone, as MCM 0.62 does. A later one is then someone else's.
	if r.marks = cmp.Or(marksOf(r.node), r.marks); r.marks != nil && r.marks.Cordoned && !r.node.Spec.Unschedulable && r.leading.Err() == nil {
		r.marks.Cordoned = false
		if err := r.editMarks(ctx, func(*corev1.Node, *record.Marks) {}); err != nil {
			log.FromContext(ctx).Info("Could not note that our cordon was lifted", "cause", err.Error())
		}
	}
	return nil
}

func (r *run) mark(ctx context.Context) (reply cycle.Reply) {
	if reply.Daemons, _, reply.Err = r.criticalDaemons(ctx, r.node.Name, time.Time{}); reply.Err != nil {
		return reply
	}
	reply.Err = r.editMarks(ctx, func(node *corev1.Node, marks *record.Marks) {
		if earlier, had := node.Annotations[record.ScaleDownDisabled]; had && r.marks == nil {
			marks.ScaleDownDisabled = &earlier
		}
		marks.Cordoned, node.Spec.Unschedulable = marks.Cordoned || !node.Spec.Unschedulable, true
		if !slices.ContainsFunc(node.Spec.Taints, isOurTaint) {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: record.Taint, Effect: corev1.TaintEffectNoSchedule})
		}
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, record.ScaleDownDisabled, "true")
	})
	return reply
}

func exclude(node *corev1.Node, marks *record.Marks) {
	if earlier, had := node.Labels[corev1.LabelNodeExcludeBalancers]; had {
		marks.ExcludeLabel = &earlier
	}
	marks.Excluded = true
	metav1.SetMetaDataLabel(&node.ObjectMeta, corev1.LabelNodeExcludeBalancers, "true")
}

// editMarks changes the Node that fetchNode read, and in the same patch the annotation that says how to undo it.
func (r *run) editMarks(ctx context.Context, edit func(*corev1.Node, *record.Marks)) error {
	edited, marks := r.node.DeepCopy(), *cmp.Or(r.marks, &record.Marks{})
	edit(edited, &marks)
	text, err := marks.Encode()
	if err != nil {
		return err
	}
	metav1.SetMetaDataAnnotation(&edited.ObjectMeta, record.MarksAnnotation, text)
	if edited, err = r.source.PatchNode(ctx, r.node, edited); err == nil {
		r.node, r.marks = edited, &marks
	}
	return err
}

func isOurTaint(taint corev1.Taint) bool { return taint.Key == record.Taint }

// marksOf returns nil if the annotation is missing or cannot be read.
func marksOf(node *corev1.Node) *record.Marks {
	marks, _ := record.Decode[record.Marks](node.Annotations[record.MarksAnnotation])
	return marks
}

func (r *run) unmarkNode(ctx context.Context) error {
	node, err := r.source.FreshNode(ctx, r.state.Node)
	if node == nil {
		return err
	}
	if err = r.unmark(ctx, cmp.Or(r.machine(), r.sighting().last), node, r.marks); err == nil {
		r.marks = nil
	}
	return err
}

// unmark takes our marks off. known are those that we last saw, and m may be nil.
func (c *Controller) unmark(ctx context.Context, m *view.Machine, node *corev1.Node, known *record.Marks) error {
	edited, marks := node.DeepCopy(), marksOf(node)
	if !c.source.NodeView(node).Marked {
		return nil
	}
	edited.Spec.Taints = slices.DeleteFunc(edited.Spec.Taints, isOurTaint)
	delete(edited.Annotations, record.MarksAnnotation)
	if marks = cmp.Or(marks, known); marks != nil {
		// The cordon stays for MCM, if it is draining the node too and found no need to set it.
		_, updating := node.Labels[mcm.LabelKeyNodeSelectedForUpdate]
		if marks.Cordoned && !updating && (m == nil || !m.Deleting) {
			edited.Spec.Unschedulable = false
		}
		if _, takenOver := node.Annotations[record.ScaleDownDisabledByMCM]; !takenOver {
			restore(edited.Annotations, record.ScaleDownDisabled, marks.ScaleDownDisabled)
		}
		if marks.Excluded {
			restore(edited.Labels, corev1.LabelNodeExcludeBalancers, marks.ExcludeLabel)
		}
	}
	_, err := c.source.PatchNode(ctx, node, edited)
	if err == nil && marks == nil && m != nil {
		outcome := record.Outcomef(record.Failed, record.MarksUnreadable, "The annotation %s of node %s could not be read, so only it and our taint were removed. "+
			"A cordon, the annotation %s or the label %s may be left from a restart: remove them unless they are yours.",
			record.MarksAnnotation, node.Name, record.ScaleDownDisabled, corev1.LabelNodeExcludeBalancers)
		log.FromContext(ctx).Info(outcome.Message)
		c.recorder.Event(ctx, m, outcome)
		c.recorder.NodeEvent(ctx, m, outcome)
	}
	return err
}

// restore gives a key that we set to "true" its earlier value, unless someone has changed it since.
func restore(values map[string]string, key string, earlier *string) {
	switch {
	case values[key] != "true":
	case earlier == nil:
		delete(values, key)
	default:
		values[key] = *earlier
	}
}
