package bootstrap

import (
	"strings"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

const (
	cloudControllerAdvice = "The cloud-controller-manager must initialize it: check that it runs, has permission, and is in the same cloud-provider mode as the kubelet."
	cniAdvice             = "The CNI must set up its network: check the CNI's pod on the node."
	kubeletAdvice         = "If this lasts, check its kubelet and container runtime."
	ownerAdvice           = "The controller that owns the taint must remove it."
)

// builtIn lists the known startup taints with who removes each. A cause comes
// before its effects, since the first match is the one that is reported.
var builtIn = []struct{ pattern, advice string }{
	{"node.cloudprovider.kubernetes.io/uninitialized", cloudControllerAdvice},
	{"node.kubernetes.io/unreachable", kubeletAdvice},
	{"node.kubernetes.io/network-unavailable", cniAdvice},
	{"node.cilium.io/agent-not-ready", cniAdvice},
	{"node.kubernetes.io/not-ready", kubeletAdvice},
	{"ebs.csi.aws.com/agent-not-ready", "The EBS CSI driver's node pod removes it: check that pod on the node."},
	{"efs.csi.aws.com/agent-not-ready", "The EFS CSI driver's node pod removes it: check that pod on the node."},
	{"node.gardener.cloud/critical-components-not-ready", "gardener-resource-manager removes it once the node-critical pods are ready: see the Node's Events."},
	{"karpenter.sh/unregistered", "Karpenter removes it, but does not manage MCM's nodes: take it out of the kubelet's configuration."},
	{"readiness.k8s.io/*", "node-readiness-controller removes it once its rule's conditions hold."},
	{"startup-taint.cluster-autoscaler.kubernetes.io/*", ownerAdvice},
	{"ignore-taint.cluster-autoscaler.kubernetes.io/*", ownerAdvice},
}

func (g Gate) startupTaint(node *view.Node) (key, advice string, found bool) {
	for _, known := range builtIn {
		if key, found := match(node, known.pattern); found {
			return key, known.advice, true
		}
	}
	for _, pattern := range g.StartupTaints {
		key, found := match(node, pattern)
		if found && strings.Contains(key, "csi.") {
			return key, "That CSI driver's node pod removes it: check that pod on the node.", true
		}
		if found {
			return key, ownerAdvice, true
		}
	}
	return "", "", false
}

// unschedulableTaint is how Kubernetes mirrors a cordon.
const unschedulableTaint = "node.kubernetes.io/unschedulable"

func match(node *view.Node, pattern string) (string, bool) {
	prefix, wild := strings.CutSuffix(strings.ToLower(pattern), "*")
	for _, taint := range node.Taints {
		// A wide pattern must not match our own marks, or no restart would ever end.
		if taint.Key == record.Taint || taint.Key == unschedulableTaint {
			continue
		}
		if key := strings.ToLower(taint.Key); key == prefix || wild && strings.HasPrefix(key, prefix) {
			return taint.Key, true
		}
	}
	return "", false
}
