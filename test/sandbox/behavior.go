package sandbox

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// AgentAnnotation is what gardener-node-agent sets once it has applied the configuration.
const AgentAnnotation = "checksum/cloud-config-data"

// The taints that a node registers with.
var (
	UninitializedTaint      = corev1.Taint{Key: "node.cloudprovider.kubernetes.io/uninitialized", Value: "true", Effect: corev1.TaintEffectNoSchedule}
	CriticalComponentsTaint = corev1.Taint{Key: "node.gardener.cloud/critical-components-not-ready", Effect: corev1.TaintEffectNoSchedule}
)

// ShutdownTaint is what the cloud-controller-manager gives the Node of a stopped VM.
var ShutdownTaint = corev1.Taint{Key: "node.cloudprovider.kubernetes.io/shutdown", Effect: corev1.TaintEffectNoSchedule}

// Step is a part of a node's bootstrap. All but BecomeReady happen once, so a test can undo them.
type Step string

// The steps, in order.
const (
	// Register creates the Node.
	Register Step = "Register"
	// Initialize sets the provider ID and removes UninitializedTaint.
	Initialize Step = "Initialize"
	// BecomeReady keeps the Node Ready while its VM runs.
	BecomeReady Step = "BecomeReady"
	// ApplyConfig sets AgentAnnotation.
	ApplyConfig Step = "ApplyConfig"
	// StartComponents removes CriticalComponentsTaint.
	StartComponents Step = "StartComponents"
)

// Behavior is how a simulated node departs from a healthy one.
type Behavior struct {
	// Hold lists steps that wait. The others go on without them, once the Node is registered.
	Hold []Step
	// StayDown keeps the node from coming back after its next boot.
	StayDown bool
	// Seamless keeps the node from reporting NotReady when it shuts down and boots.
	Seamless bool
	// SilentAgent stops the renewals of the agent's Lease.
	SilentAgent bool
	// StuckPods leaves deleted pods terminating.
	StuckPods bool
	// StuckVolumes leaves a volume attached after the last pod that claims it has gone.
	StuckVolumes bool
	// InitWaits keeps a pod's init container from running, for that reason, such as "ImagePullBackOff".
	InitWaits string
	// KeepShutdownTaint leaves ShutdownTaint on the Node when it is back.
	KeepShutdownTaint bool
}

func (b Behavior) holds(step Step) bool { return slices.Contains(b.Hold, step) }

// Behave replaces the node's behaviour. The zero value releases everything.
func (m *Machine) Behave(behavior Behavior) {
	m.behavior.Store(&behavior)
	m.wake()
}

func (m *Machine) wake() {
	if m == nil {
		return
	}
	select {
	case m.wakeups <- struct{}{}:
	default:
	}
}

var oneTimeSteps = []Step{Initialize, ApplyConfig, StartComponents}

func (m *Machine) apply(step Step, node *corev1.Node) {
	untaint := func(taint corev1.Taint) {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == taint.Key })
	}
	switch step {
	case Initialize:
		node.Spec.ProviderID = m.VM().NodeProviderID
		untaint(UninitializedTaint)
	case ApplyConfig:
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, AgentAnnotation, "5d41402abc4b2a76b9719d911017c592ae2b1fca515949e5d54fb22b8ed95575")
	case StartComponents:
		untaint(CriticalComponentsTaint)
	}
}
