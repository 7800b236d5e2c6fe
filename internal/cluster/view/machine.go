// Package view holds the few fields that we read of each Kubernetes object.
// Views are never changed once made, and leave out whatever a heartbeat moves,
// so two equal views mean that there is nothing to do.
package view

import (
	"cmp"
	"strings"
	"time"

	mcm "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

const (
	poolLabel          = "worker.gardener.cloud/pool"
	deploymentLabel    = "name"
	preserveAnnotation = "node.machine.sapcloud.io/preserve"
	// defaultHealthTimeout is MCM's and Gardener's.
	defaultHealthTimeout = 10 * time.Minute
)

// Machine is an MCM Machine.
type Machine struct {
	types.NamespacedName
	UID        types.UID
	Created    time.Time
	ProviderID string
	Node       string
	Class      string
	// Deployment is the name that the Machine's label gives, whether or not that MachineDeployment exists.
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
}

// Pool names the machines that halt together.
func (m *Machine) Pool() string { return cmp.Or(m.PoolLabel, m.Deployment, m.Class) }

// OwnRecord returns the record, unless it is about another VM.
func (m *Machine) OwnRecord() *record.Record {
	if m.Record == nil || m.Record.Instance != m.ProviderID {
		return nil
	}
	return m.Record
}

// Meta is the part of an object's metadata that is worth decoding.
type Meta struct {
	Name              string            `json:"name"`
	Namespace         string            `json:"namespace"`
	UID               types.UID         `json:"uid"`
	ResourceVersion   string            `json:"resourceVersion"`
	Generation        int64             `json:"generation"`
	CreationTimestamp time.Time         `json:"creationTimestamp"`
	DeletionTimestamp *string           `json:"deletionTimestamp"`
	Labels            map[string]string `json:"labels"`
	Annotations       map[string]string `json:"annotations"`
}

// Key returns the object's namespace and name.
func (m *Meta) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: m.Namespace, Name: m.Name}
}

type machineSpecJSON struct {
	Class        mcm.ClassSpec `json:"class"`
	ProviderID   string        `json:"providerID"`
	NodeTemplate struct {
		Metadata Meta `json:"metadata"`
	} `json:"nodeTemplate"`
	// A string, so that one bad duration cannot fail a whole list.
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
			PreserveExpiryTime *metav1.Time     `json:"preserveExpiryTime"`
		} `json:"currentStatus"`
	} `json:"status"`
}

// View returns the Machine's metadata and view.
func (j *MachineJSON) View() (*Meta, *Machine) {
	meta, template := &j.Metadata, &j.Spec.NodeTemplate.Metadata
	m := &Machine{
		NamespacedName:   meta.Key(),
		UID:              meta.UID,
		Created:          meta.CreationTimestamp,
		ProviderID:       j.Spec.ProviderID,
		Node:             meta.Labels[mcm.NodeLabelKey],
		Class:            j.Spec.Class.Name,
		Deployment:       meta.Labels[deploymentLabel],
		PoolLabel:        template.Labels[poolLabel],
		Phase:            j.Status.CurrentStatus.Phase,
		Deleting:         meta.DeletionTimestamp != nil,
		DeletionMark:     machineDeletionMark(meta),
		Preserve:         meta.Annotations[preserveAnnotation],
		Preserved:        !j.Status.CurrentStatus.PreserveExpiryTime.IsZero(),
		HealthTimeout:    defaultHealthTimeout,
		NoHealthTimeout:  j.Spec.DisableHealthTimeout,
		Settings:         SettingsOf(meta.Annotations),
		TemplateSettings: SettingsOf(template.Annotations),
		StateLabel:       record.State(meta.Labels[record.StateLabel]),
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
