// Package bootstrap decides whether a machine has finished its first boot.
package bootstrap

import (
	"cmp"
	"fmt"
	"strings"

	mcm "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// DefaultAgentAnnotation is what gardener-node-agent sets once it has applied the node's configuration.
const DefaultAgentAnnotation = "checksum/cloud-config-data"

// Gate holds the operator's part of the conditions.
type Gate struct {
	// StartupTaints are keys beyond the built-in ones. A trailing * matches a prefix.
	StartupTaints   []string `json:"startupTaints,omitempty"`
	AgentAnnotation string   `json:"agentAnnotation"`
}

// Pair is a Machine with its Node, which is nil if there is none.
type Pair struct {
	Machine *view.Machine
	Node    *view.Node
	// SameInstance is set if the two provider IDs name one VM.
	SameInstance bool
	// NodesUnknown is set where the target cluster has not been read, and NoDriver where nothing can compare the IDs.
	NodesUnknown, NoDriver bool
}

// Condition is one thing that must hold.
type Condition struct {
	Name string
	// AboutNode is set where the condition cannot be judged without the target cluster.
	AboutNode bool
	Check     func(Gate, Pair) record.Verdict
}

// Conditions are in the order in which a machine meets them.
var Conditions = []Condition{
	{"MachineRunning", false, Gate.machineRunning},
	{"NodeExists", true, Gate.nodeExists},
	{"SameInstance", true, Gate.sameInstance},
	{"NodeReady", true, Gate.nodeReady},
	{"NoStartupTaint", true, Gate.noStartupTaint},
	{"AgentAnnotation", true, Gate.agentAnnotation},
}

// Check returns the verdict of the first condition that fails. If none does, it is unknown if any is.
func (g Gate) Check(pair Pair) (verdict record.Verdict) {
	for _, condition := range Conditions {
		switch v := condition.Check(g, pair); v.Result {
		case record.Fail:
			return v
		case record.Unknown:
			verdict = v
		}
	}
	return verdict
}

// Up reports whether a Node is Ready with no startup taint.
func (g Gate) Up(node *view.Node) bool {
	return node.Ready && g.noStartupTaint(Pair{Node: node}).Result == record.Pass
}

func (g Gate) machineRunning(p Pair) record.Verdict {
	switch {
	case p.Machine.Deleting:
		return waiting(record.MachineNotRunning, "The Machine is being deleted, and its userdata goes with it.")
	case p.Machine.Phase == mcm.MachineRunning:
		return record.Verdict{}
	}
	// MCM keeps a Machine Pending for faults of its Node, which say more.
	cause := cmp.Or(g.noStartupTaint(p).Message, g.nodeReady(p).Message, "If this lasts, see its status.lastOperation.")
	return waiting(record.MachineNotRunning, "The Machine is %s, not Running. %s", cmp.Or(p.Machine.Phase, "being created"), cause)
}

func (Gate) nodeExists(p Pair) record.Verdict {
	switch {
	case p.Machine.Node == "":
		return waiting(record.NodeMissing, "The Machine has no label %q yet. MCM sets it when it has created the VM.", mcm.NodeLabelKey)
	case p.NodesUnknown:
		return unknown
	case p.Node == nil:
		return waiting(record.NodeMissing, "Node %s has not registered. If this lasts, check its kubelet, and --target-kubeconfig.", p.Machine.Node)
	}
	return record.Verdict{}
}

func (g Gate) sameInstance(p Pair) record.Verdict {
	switch {
	case p.Node == nil || p.NoDriver:
		return unknown
	case p.SameInstance:
		return record.Verdict{}
	case p.Node.ProviderID != "":
		return waiting(record.NodeMismatch, "Node %s is instance %s, but the Machine is %s. Check --target-kubeconfig, and for a Node left by an earlier VM.",
			p.Node.Name, p.Node.ProviderID, cmp.Or(p.Machine.ProviderID, "none"))
	}
	// A Node lacks its provider ID for as long as it has the uninitialized taint, which says more.
	return cmp.Or(g.noStartupTaint(p), waiting(record.NodeMismatch, "Node %s has no provider ID yet. %s", p.Node.Name, cloudControllerAdvice))
}

func (Gate) nodeReady(p Pair) record.Verdict {
	switch {
	case p.Node == nil:
		return unknown
	case p.Node.Ready:
		return record.Verdict{}
	case p.Node.NetworkUnavailable:
		return waiting(record.NodeNotReady, "Node %s is not Ready and reports NetworkUnavailable. %s", p.Node.Name, cniAdvice)
	}
	return waiting(record.NodeNotReady, "Node %s is not Ready. %s", p.Node.Name, kubeletAdvice)
}

func (g Gate) noStartupTaint(p Pair) record.Verdict {
	if p.Node == nil {
		return unknown
	}
	if key, advice, found := g.startupTaint(p.Node); found {
		return waiting(record.StartupTaint, "Node %s still has the startup taint %s. %s", p.Node.Name, key, advice)
	}
	return record.Verdict{}
}

func (g Gate) agentAnnotation(p Pair) record.Verdict {
	switch {
	case p.Node == nil:
		return unknown
	case p.Node.HasAgentAnnotation:
		return record.Verdict{}
	}
	return waiting(record.AgentAnnotationMissing, "Node %s lacks the annotation %s. gardener-node-agent sets it when it has applied the node's configuration: "+
		"see its journal on the node, or set --agent-annotation for another agent.", p.Node.Name, g.AgentAnnotation)
}

var unknown = record.Verdict{Result: record.Unknown}

func waiting(reason record.Reason, format string, args ...any) record.Verdict {
	return record.Failf(record.Waiting, reason, format, args...)
}

// ParseStartupTaints checks and trims the values of --startup-taint.
func ParseStartupTaints(values []string) ([]string, error) {
	keys := make([]string, len(values))
	for i, value := range values {
		keys[i] = strings.TrimSpace(value)
		// A pattern that can never match would open the gate too early, in silence.
		if stem := strings.TrimSuffix(keys[i], "*"); keys[i] == "" || strings.ContainsAny(stem, "*=: \t") {
			return nil, fmt.Errorf("--startup-taint %q is not a taint key: give it without value or effect, and with * only at the end", value)
		}
	}
	return keys, nil
}

// Explains reports whether the reason is one that the gate gives.
func Explains(reason record.Reason) bool {
	switch reason {
	case record.MachineNotRunning, record.NodeMissing, record.NodeMismatch, record.NodeNotReady, record.StartupTaint, record.AgentAnnotationMissing:
		return true
	}
	return false
}
