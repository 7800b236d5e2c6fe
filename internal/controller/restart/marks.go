package restart

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// patchNode stores what edit changes. The patch replaces the whole list of
// taints, so it holds only if no one has touched the Node since it was read.
func (r *Runner) patchNode(ctx context.Context, node *corev1.Node, edit func(*corev1.Node) error) error {
	edited := node.DeepCopy()
	if err := edit(edited); err != nil {
		return fmt.Errorf("node %s, annotation %s: %w", node.Name, record.MarksAnnotation, err)
	}
	if equality.Semantic.DeepEqual(node, edited) {
		return nil
	}
	patch, err := client.MergeFromWithOptions(node, client.MergeFromWithOptimisticLock{}).Data(edited)
	if err == nil {
		_, err = r.Source.Target.Core.Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	if err != nil {
		return fmt.Errorf("patch node %s: %w", node.Name, err)
	}
	return nil
}

func isOurTaint(taint corev1.Taint) bool { return taint.Key == record.Taint }

func marksOf(node *corev1.Node) (*record.Marks, error) {
	text, marked := node.Annotations[record.MarksAnnotation]
	if !marked {
		return nil, nil
	}
	return record.Decode[record.Marks](text)
}

func setMarks(node *corev1.Node, marks *record.Marks) error {
	text, err := marks.Encode()
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, record.MarksAnnotation, text)
	return err
}

func mark(node *corev1.Node) error {
	marks, err := marksOf(node)
	if err != nil {
		return err
	}
	if marks == nil {
		marks = &record.Marks{}
		if earlier, ok := node.Annotations[record.ScaleDownDisabled]; ok {
			marks.ScaleDownDisabled = &earlier
		}
	}
	marks.Cordoned = marks.Cordoned || !node.Spec.Unschedulable
	node.Spec.Unschedulable = true
	if !slices.ContainsFunc(node.Spec.Taints, isOurTaint) {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: record.Taint, Effect: corev1.TaintEffectNoSchedule})
	}
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, record.ScaleDownDisabled, "true")
	return setMarks(node, marks)
}

// disownLiftedCordon notes that our cordon was undone, as MCM 0.62 does, so that a later one is known as someone else's.
func disownLiftedCordon(node *corev1.Node) error {
	marks, err := marksOf(node)
	if marks == nil || !marks.Cordoned || node.Spec.Unschedulable {
		return err
	}
	marks.Cordoned = false
	return setMarks(node, marks)
}

// unmark takes our marks off. With keepCordon the cordon stays for someone who
// is draining the node too, and found no need to set it.
func unmark(node *corev1.Node, keepCordon bool) error {
	marks, err := marksOf(node)
	if err != nil {
		return err
	}
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isOurTaint)
	if marks == nil {
		return nil
	}
	delete(node.Annotations, record.MarksAnnotation)
	if marks.Cordoned && !keepCordon {
		node.Spec.Unschedulable = false
	}
	_, takenOver := node.Annotations[record.ScaleDownDisabledByMCM]
	switch {
	case takenOver || node.Annotations[record.ScaleDownDisabled] != "true":
	case marks.ScaleDownDisabled == nil:
		delete(node.Annotations, record.ScaleDownDisabled)
	default:
		node.Annotations[record.ScaleDownDisabled] = *marks.ScaleDownDisabled
	}
	return nil
}
