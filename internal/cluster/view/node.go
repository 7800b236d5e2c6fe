package view

import (
	"slices"
	"strconv"
	"time"

	mcm "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// Taint is a Node's taint.
type Taint struct {
	Key, Value string
	Effect     corev1.TaintEffect
}

// Node is a Node of the target cluster.
type Node struct {
	Name       string
	ProviderID string
	BootID     string
	OSImage    string
	Taints     []Taint
	Ready      bool
	// ReadySince is when it last turned Ready.
	ReadySince time.Time
	// NetworkUnavailable points at the CNI when the node is not ready.
	NetworkUnavailable bool
	HasAgentAnnotation bool
	ControlPlane       bool
	Cordoned           bool
	// Excluded is set if the load balancers leave the Node out.
	Excluded bool
	// Marked is set while the Node carries marks of ours, and OurCordon if the cordon is one of them.
	Marked, OurCordon bool
	WipeLabel         bool
	// Preserve is the value of MCM's preserve annotation; Preserved is set while a preservation lasts.
	Preserve  string
	Preserved bool
	// InPlaceMark and DeletionMark name what shows that someone is updating or removing the Node.
	InPlaceMark, DeletionMark string
}

// HasTaint reports whether the Node has a taint with that key.
func (n *Node) HasTaint(key string) bool {
	return slices.ContainsFunc(n.Taints, func(t Taint) bool { return t.Key == key })
}

var (
	controlPlaneKeys = []string{"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"}
	inPlaceLabels    = []string{mcm.LabelKeyNodeCandidateForUpdate, mcm.LabelKeyNodeSelectedForUpdate, mcm.LabelKeyNodeUpdateResult}
	deletionTaints   = []string{
		"ToBeDeletedByClusterAutoscaler",
		"DeletionCandidateOfClusterAutoscaler",
		"deployment.machine.sapcloud.io/prefer-no-schedule",
	}
)

// NodeOf makes the view. An empty agentAnnotation is one that every Node has.
func NodeOf(node *corev1.Node, agentAnnotation string) *Node {
	n := &Node{
		Name:               node.Name,
		ProviderID:         node.Spec.ProviderID,
		BootID:             node.Status.NodeInfo.BootID,
		OSImage:            node.Status.NodeInfo.OSImage,
		Cordoned:           node.Spec.Unschedulable,
		HasAgentAnnotation: agentAnnotation == "" || node.Annotations[agentAnnotation] != "",
		Preserve:           node.Annotations[preserveAnnotation],
	}
	for _, taint := range node.Spec.Taints {
		n.Taints = append(n.Taints, Taint{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
		if slices.Contains(deletionTaints, taint.Key) {
			n.DeletionMark = "taint " + taint.Key
		}
	}
	for _, key := range controlPlaneKeys {
		_, labelled := node.Labels[key]
		n.ControlPlane = n.ControlPlane || labelled || n.HasTaint(key)
	}
	for _, key := range inPlaceLabels {
		if _, ok := node.Labels[key]; ok {
			n.InPlaceMark = "label " + key
		}
	}
	if value, labelled := node.Labels[corev1.LabelNodeExcludeBalancers]; labelled {
		// The cloud-controller-manager takes any value but a false one for true.
		excluded, err := strconv.ParseBool(value)
		n.Excluded = excluded || err != nil
	}
	_, n.WipeLabel = node.Labels[record.WipeLabel]
	n.readConditions(node.Status.Conditions)
	n.Preserved = n.Preserved || n.HasTaint("node.machine.sapcloud.io/preserved")
	if _, ok := node.Annotations[record.ScaleDownDisabledByMCM]; ok {
		n.DeletionMark = "annotation " + record.ScaleDownDisabledByMCM
	}
	if node.DeletionTimestamp != nil {
		n.DeletionMark = "a deletion timestamp"
	}
	text, annotated := node.Annotations[record.MarksAnnotation]
	n.Marked = annotated || n.HasTaint(record.Taint)
	if annotated {
		marks, err := record.Decode[record.Marks](text)
		n.OurCordon = err == nil && marks.Cordoned
	}
	return n
}

func (n *Node) readConditions(conditions []corev1.NodeCondition) {
	for _, condition := range conditions {
		if condition.Status != corev1.ConditionTrue {
			continue
		}
		switch condition.Type {
		case corev1.NodeReady:
			n.Ready, n.ReadySince = true, condition.LastTransitionTime.Time
		case corev1.NodeNetworkUnavailable:
			n.NetworkUnavailable = true
		case mcm.NodePreserved:
			n.Preserved = true
		case mcm.NodeInPlaceUpdate:
			if condition.Reason != mcm.UpdateSuccessful {
				n.InPlaceMark = "condition " + string(mcm.NodeInPlaceUpdate)
			}
		}
	}
}
