package sandbox

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// objects are what Gardener's worker actuator would write for the pool, in the order of their creation.
func (p *Pool) objects() []client.Object {
	e := p.env
	class := &machinev1.MachineClass{
		ObjectMeta:           e.Named(p.Class),
		Provider:             p.Cloud.Provider(),
		ProviderSpec:         runtime.RawExtension{Raw: slices.Clone(p.ProviderSpec)},
		SecretRef:            &corev1.SecretReference{Namespace: e.Namespace, Name: p.UserDataSecret},
		CredentialsSecretRef: &corev1.SecretReference{Namespace: e.Namespace, Name: p.CredentialsSecret},
		NodeTemplate: &machinev1.NodeTemplate{
			Capacity:     corev1.ResourceList{"cpu": resource.MustParse("4"), "gpu": resource.MustParse("0"), "memory": resource.MustParse("16Gi")},
			InstanceType: "standard-4", Region: "region-1", Zone: "region-1a",
		},
	}
	p.ClassPolicy.Apply(&class.ObjectMeta)

	selector := map[string]string{"name": p.Deployment}
	deployment := &machinev1.MachineDeployment{ObjectMeta: e.Named(p.Deployment), Spec: machinev1.MachineDeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: selector},
		Strategy: machinev1.MachineDeploymentStrategy{
			Type: machinev1.RollingUpdateMachineDeploymentStrategyType,
			RollingUpdate: &machinev1.RollingUpdateMachineDeployment{UpdateConfiguration: machinev1.UpdateConfiguration{
				MaxSurge: new(intstr.FromInt32(1)), MaxUnavailable: new(intstr.FromInt32(0)),
			}},
		},
		Template: machinev1.MachineTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: maps.Clone(selector)},
			Spec: machinev1.MachineSpec{
				Class: machinev1.ClassSpec{Kind: "MachineClass", Name: p.Class},
				NodeTemplateSpec: machinev1.NodeTemplateSpec{
					ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{PoolLabel: p.Name, "node.kubernetes.io/role": "node"}},
					Spec:       corev1.NodeSpec{Taints: p.Taints},
				},
			},
		},
	}}
	deployment.Labels = map[string]string{PoolLabel: p.Name}
	maps.Copy(deployment.Spec.Template.Spec.NodeTemplateSpec.Labels, p.Labels)
	p.Policy.Apply(&deployment.Spec.Template.Spec.NodeTemplateSpec.ObjectMeta)
	if p.Edit != nil {
		p.Edit(deployment)
	}
	return []client.Object{
		&corev1.Secret{ObjectMeta: e.Named(p.UserDataSecret), Data: map[string][]byte{"userData": p.UserData}},
		&corev1.Secret{ObjectMeta: e.Named(p.CredentialsSecret), Data: maps.Clone(p.Credentials)},
		class, deployment,
	}
}

// newNode is the Node as its kubelet registers it, with what MCM copies from the template.
func (m *Machine) newNode(bootID string) *corev1.Node {
	capacity := corev1.ResourceList{
		"cpu": resource.MustParse("4"), "memory": resource.MustParse("16Gi"), "pods": resource.MustParse("110"),
		"ephemeral-storage": resource.MustParse("50Gi"), "hugepages-1Gi": resource.MustParse("0"), "hugepages-2Mi": resource.MustParse("0"),
	}
	id := fmt.Sprintf("%x", sha256.Sum256([]byte(m.Name)))[:32]
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: m.NodeName,
			Labels: map[string]string{
				EnvLabel: m.env.Namespace, "node.gardener.cloud/machine-name": m.Name,
				corev1.LabelHostname: m.Name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64",
				corev1.LabelInstanceTypeStable: "standard-4", corev1.LabelTopologyRegion: "region-1", corev1.LabelTopologyZone: "region-1a",
			},
			Annotations: map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true", "node.alpha.kubernetes.io/ttl": "0"},
		},
		Spec: corev1.NodeSpec{Taints: append([]corev1.Taint{UninitializedTaint, CriticalComponentsTaint}, m.template.Spec.Taints...)},
		Status: corev1.NodeStatus{
			Capacity: capacity, Allocatable: capacity,
			Addresses: []corev1.NodeAddress{{Type: corev1.NodeHostName, Address: m.NodeName}},
			NodeInfo: corev1.NodeSystemInfo{
				BootID: bootID, MachineID: id, SystemUUID: id, KernelVersion: "6.12.40-cloud-amd64", OSImage: "Garden Linux 1877.4",
				ContainerRuntimeVersion: "containerd://2.1.4", KubeletVersion: "v1.34.3", OperatingSystem: "linux", Architecture: "amd64",
			},
		},
	}
	maps.Copy(node.Labels, m.template.Labels)
	maps.Copy(node.Annotations, m.template.Annotations)
	for _, kind := range []corev1.NodeConditionType{corev1.NodeNetworkUnavailable, corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure} {
		setCondition(node, kind, corev1.ConditionFalse, "No"+string(kind))
	}
	setReady(node, false)
	for i := range m.Pool.Images {
		name := fmt.Sprintf("registry.example/gardener-project/releases/component-%d", i)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{
			Names:     []string{fmt.Sprintf("%s@sha256:%x", name, sha256.Sum256([]byte(name))), name + ":v1.34.3"},
			SizeBytes: 50_000_000 + int64(i),
		})
	}
	return node
}

func conditionOf(node *corev1.Node, kind corev1.NodeConditionType) corev1.ConditionStatus {
	for _, condition := range node.Status.Conditions {
		if condition.Type == kind {
			return condition.Status
		}
	}
	return ""
}

func setCondition(node *corev1.Node, kind corev1.NodeConditionType, status corev1.ConditionStatus, reason string) {
	if conditionOf(node, kind) == status {
		return
	}
	now := metav1.Now()
	node.Status.Conditions = append(
		slices.DeleteFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == kind }),
		corev1.NodeCondition{Type: kind, Status: status, Reason: reason, Message: "reported by a simulated kubelet", LastHeartbeatTime: now, LastTransitionTime: now},
	)
}

func setReady(node *corev1.Node, ready bool) {
	if ready {
		setCondition(node, corev1.NodeReady, corev1.ConditionTrue, "KubeletReady")
	} else {
		setCondition(node, corev1.NodeReady, corev1.ConditionFalse, "KubeletNotReady")
	}
}
