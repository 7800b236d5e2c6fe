package view

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	mcm "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Class is an MCM MachineClass.
type Class struct {
	types.NamespacedName
	Provider string
	Spec     []byte
	// Secrets are in the order of merging: a later one's keys win.
	Secrets  []types.NamespacedName
	Settings Settings
	// Flaw says why the class could not be read in full.
	Flaw error
}

// ClassJSON decodes a MachineClass.
type ClassJSON struct {
	Metadata             Meta                    `json:"metadata"`
	Provider             string                  `json:"provider"`
	ProviderSpec         json.RawMessage         `json:"providerSpec"`
	SecretRef            *corev1.SecretReference `json:"secretRef"`
	CredentialsSecretRef *corev1.SecretReference `json:"credentialsSecretRef"`
}

// View returns the class's metadata and view.
func (j *ClassJSON) View(flaw error) (*Meta, *Class) {
	c := &Class{NamespacedName: j.Metadata.Key(), Provider: j.Provider, Spec: j.ProviderSpec, Settings: SettingsOf(j.Metadata.Annotations)}
	c.Flaw = j.Metadata.blame("MachineClass", flaw)
	for _, ref := range []*corev1.SecretReference{j.SecretRef, j.CredentialsSecretRef} {
		if ref == nil || ref.Name == "" {
			continue
		}
		key := types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}
		if key.Namespace == "" {
			key.Namespace = c.Namespace
		}
		c.Secrets = append(c.Secrets, key)
	}
	return &j.Metadata, c
}

// Set is an MCM MachineSet.
type Set struct {
	// Deployment is the MachineDeployment that owns it, if any.
	Deployment string
}

// SetJSON decodes a MachineSet.
type SetJSON struct {
	Metadata Meta `json:"metadata"`
}

// View returns the set's metadata and view. The API server lets no flaw into the metadata.
func (j *SetJSON) View(error) (*Meta, *Set) {
	return &j.Metadata, &Set{Deployment: j.Metadata.owner("MachineDeployment")}
}

// Deployment is an MCM MachineDeployment.
type Deployment struct {
	types.NamespacedName
	Class    string
	Replicas int32
	Deleting bool
	Frozen   bool
	// Rolling is set while machines of an older template exist.
	Rolling bool
	// Changing is set while MCM has not caught up with the spec, as in a scale-up.
	Changing bool
	// PreservesFailed is set if MCM keeps a failed machine for days, and counts it as a replica meanwhile.
	PreservesFailed bool
	// Doomed lists the machines that the autoscaler has asked MCM to delete.
	Doomed []string
	// OwnSettings and Settings are our annotations on the MachineDeployment and on its node template.
	OwnSettings, Settings Settings
	// Flaw says why the MachineDeployment could not be read in full.
	Flaw error
}

// SameSettings reports whether the two give their machines the same settings.
func (d *Deployment) SameSettings(other *Deployment) bool {
	return d.PreservesFailed == other.PreservesFailed && slices.Equal(d.OwnSettings, other.OwnSettings) && slices.Equal(d.Settings, other.Settings) && reflect.DeepEqual(d.Flaw, other.Flaw)
}

// DeploymentJSON decodes a MachineDeployment.
type DeploymentJSON struct {
	Metadata Meta `json:"metadata"`
	Spec     struct {
		Replicas                     int32 `json:"replicas"`
		AutoPreserveFailedMachineMax int32 `json:"autoPreserveFailedMachineMax"`
		Template                     struct {
			Spec machineSpecJSON `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
	Status struct {
		ObservedGeneration int64 `json:"observedGeneration"`
		Replicas           int32 `json:"replicas"`
		UpdatedReplicas    int32 `json:"updatedReplicas"`
		Conditions         []struct {
			Type   mcm.MachineDeploymentConditionType `json:"type"`
			Status mcm.ConditionStatus                `json:"status"`
		} `json:"conditions"`
	} `json:"status"`
}

// View returns the deployment's metadata and view.
func (j *DeploymentJSON) View(flaw error) (*Meta, *Deployment) {
	meta, status := &j.Metadata, &j.Status
	d := &Deployment{
		NamespacedName:  meta.Key(),
		Class:           j.Spec.Template.Spec.Class.Name,
		Replicas:        j.Spec.Replicas,
		Deleting:        meta.DeletionTimestamp != nil,
		Frozen:          strings.EqualFold(meta.Labels["freeze"], "true"),
		Rolling:         status.UpdatedReplicas < status.Replicas,
		Changing:        status.ObservedGeneration > 0 && (status.ObservedGeneration < meta.Generation || status.Replicas != j.Spec.Replicas),
		PreservesFailed: j.Spec.AutoPreserveFailedMachineMax > 0,
		Settings:        SettingsOf(j.Spec.Template.Spec.NodeTemplate.Metadata.Annotations),
		OwnSettings:     SettingsOf(meta.Annotations),
		Flaw:            meta.blame("MachineDeployment", flaw),
	}
	for _, condition := range status.Conditions {
		d.Frozen = d.Frozen || condition.Type == mcm.MachineDeploymentFrozen && condition.Status == mcm.ConditionTrue
	}
	for entry := range strings.SplitSeq(meta.Annotations["node.machine.sapcloud.io/trigger-deletion-by-mcm"], ",") {
		// Newer autoscalers append the time of the request.
		if name, _, _ := strings.Cut(strings.TrimSpace(entry), "~"); name != "" {
			d.Doomed = append(d.Doomed, name)
		}
	}
	return meta, d
}
