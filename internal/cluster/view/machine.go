// Package view holds the few fields that we read of each Kubernetes object.
// Views are never changed once made, and leave out whatever a heartbeat moves,
// so two equal views mean that there is nothing to do.
package view

import (
	"cmp"
	"strings"
	"time"

	mcm "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

const (
	poolLabel          = "worker.gardener.cloud/pool"
	deploymentLabel    = "name"
	preserveAnnotation = "node.machine.sapcloud.io/preserve"
	// defaultHealthTimeout is MCM's and Gardener's.
	defaultHealthTimeout = 10 * time.Minute
	// RecordRoom is how many bytes of a Machine's annotations the longest record takes, with a margin.
	RecordRoom = 4 << 10
)

// Machine is an MCM Machine.
type Machine struct {
	types.NamespacedName
	UID        types.UID
	Created    time.Time
	ProviderID string
	Node       string
	Class      string
	// Set is the MachineSet that owns the Machine, and NameLabel the MachineDeployment that its label names.
	Set, NameLabel string
	// Deployment names the MachineDeployment, whether or not it exists. See Linked.
	Deployment string
	// PoolLabel is Gardener's name of the pool, if there is one.
	PoolLabel string
	Phase     mcm.MachinePhase
	Deleting  bool
	// DeletionMark is the label or annotation by which someone has chosen the Machine for deletion.
	DeletionMark string
	// Preserve is the value of MCM's preserve annotation; Preserved is set while a preservation lasts.
	Preserve  string
	Preserved bool
	// HealthTimeout is how long MCM lets the node be away. NoHealthTimeout lets it be away for ever.
	HealthTimeout   time.Duration
	NoHealthTimeout bool

	// Settings and TemplateSettings are our annotations on the Machine and on its node template.
	Settings, TemplateSettings Settings
	// StateLabel and Record are as stored. RecordError says why a stored record cannot be read.
	StateLabel  record.State
	Record      *record.Record
	RecordError error
	// Shortage is by how many bytes the other annotations leave less than RecordRoom.
	Shortage int
	// Flaw says why the Machine could not be read in full.
	Flaw error
}

// Pool names the machines that halt together.
func (m *Machine) Pool() string { return cmp.Or(m.PoolLabel, m.Deployment, m.Class) }

// UnlinkedPool is the pool's name without the help of the MachineSet. A halt may be stored under it.
func (m *Machine) UnlinkedPool() string { return cmp.Or(m.PoolLabel, m.NameLabel, m.Class) }

// Linked returns the Machine with the MachineDeployment that owns its set, or else with
// the one that its label names. set is nil if there is none, or if sets may not be listed.
func (m *Machine) Linked(set *Set) *Machine {
	deployment := m.NameLabel
	if set != nil {
		deployment = cmp.Or(set.Deployment, deployment)
	} else if hash := strings.LastIndex(m.Set, "-"); hash > 0 {
		// MCM names a set after its MachineDeployment. With none, every guard of a rollout would pass.
		deployment = cmp.Or(deployment, m.Set[:hash])
	}
	if deployment == m.Deployment {
		return m
	}
	linked := *m
	linked.Deployment = deployment
	return &linked
}

// Fits reports whether the Machine has room for a record of that text.
func (m *Machine) Fits(text string) bool {
	return m.Shortage == 0 || len(record.Annotation)+len(text) <= RecordRoom-m.Shortage
}

// OwnRecord returns the record, unless it is about another VM.
func (m *Machine) OwnRecord() *record.Record {
	if m.Record == nil || m.Record.Instance != m.ProviderID {
		return nil
	}
	return m.Record
}

type machineSpecJSON struct {
	Class        mcm.ClassSpec `json:"class"`
	ProviderID   string        `json:"providerID"`
	NodeTemplate struct {
		// Not Meta: the CRDs admit anything here, and a bad time would end the decoding.
		Metadata struct {
			Labels      map[string]string `json:"labels"`
			Annotations map[string]string `json:"annotations"`
		} `json:"metadata"`
	} `json:"nodeTemplate"`
	// A string, since the CRDs admit a bad duration too.
	HealthTimeout        string `json:"healthTimeout"`
	DisableHealthTimeout bool   `json:"disableHealthTimeout"`
}

// MachineJSON decodes a Machine without its conditions and managed fields, which are most of it.
type MachineJSON struct {
	Metadata Meta            `json:"metadata"`
	Spec     machineSpecJSON `json:"spec"`
	Status   struct {
		CurrentStatus struct {
			Phase              mcm.MachinePhase `json:"phase"`
			PreserveExpiryTime string           `json:"preserveExpiryTime"`
		} `json:"currentStatus"`
	} `json:"status"`
}

// View returns the Machine's metadata and view.
func (j *MachineJSON) View(flaw error) (*Meta, *Machine) {
	meta, template := &j.Metadata, &j.Spec.NodeTemplate.Metadata
	m := &Machine{
		NamespacedName:   meta.Key(),
		UID:              meta.UID,
		Created:          meta.CreationTimestamp,
		ProviderID:       j.Spec.ProviderID,
		Node:             meta.Labels[mcm.NodeLabelKey],
		Class:            j.Spec.Class.Name,
		Set:              meta.owner("MachineSet"),
		NameLabel:        meta.Labels[deploymentLabel],
		Deployment:       meta.Labels[deploymentLabel],
		PoolLabel:        template.Labels[poolLabel],
		Phase:            j.Status.CurrentStatus.Phase,
		Deleting:         meta.DeletionTimestamp != nil,
		DeletionMark:     machineDeletionMark(meta),
		Preserve:         meta.Annotations[preserveAnnotation],
		Preserved:        j.Status.CurrentStatus.PreserveExpiryTime != "",
		HealthTimeout:    defaultHealthTimeout,
		NoHealthTimeout:  j.Spec.DisableHealthTimeout,
		Settings:         SettingsOf(meta.Annotations),
		TemplateSettings: SettingsOf(template.Annotations),
		StateLabel:       record.State(meta.Labels[record.StateLabel]),
		Shortage:         meta.shortage(),
		Flaw:             meta.blame("Machine", flaw),
	}
	if timeout, err := time.ParseDuration(j.Spec.HealthTimeout); err == nil {
		m.HealthTimeout = timeout
	}
	if text, ok := meta.Annotations[record.Annotation]; ok {
		m.Record, m.RecordError = record.Parse(text)
	}
	return meta, m
}

func machineDeletionMark(meta *Meta) string {
	const (
		force    = "force-deletion"
		priority = "machinepriority.machine.sapcloud.io"
		marked   = "machine.sapcloud.io/marked-for-deletion-time"
	)
	switch {
	case strings.EqualFold(meta.Labels[force], "true"):
		return force
	case meta.Annotations[priority] == "1":
		return priority
	case meta.Annotations[marked] != "":
		return marked
	}
	return ""
}
