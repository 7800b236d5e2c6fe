package sandbox

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// bindVolumes stands in for a provisioner that has made each pod's disk in one zone.
func (e *Env) bindVolumes(ctx context.Context, set *appsv1.StatefulSet, zones []int) error {
	size, modes := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	spec := corev1.PersistentVolumeClaimSpec{AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: size}}
	for i, zone := range zones {
		set.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: spec}}
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: e.Named(fmt.Sprintf("data-%s-%d", set.Name, i)), Spec: spec}
		claim.Spec.VolumeName = e.Namespace + "-" + claim.Name
		claim.Annotations = map[string]string{"pv.kubernetes.io/bind-completed": "yes"}
		inZone := corev1.NodeSelectorRequirement{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{ZoneName(zone)}}
		volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: claim.Spec.VolumeName}, Spec: corev1.PersistentVolumeSpec{
			Capacity: size, AccessModes: modes, ClaimRef: &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name},
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: diskDriver, VolumeHandle: claim.Name}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{inZone}}},
			}},
		}}
		if err := errors.Join(e.Target.Client.Create(ctx, volume), e.Target.Client.Create(ctx, claim)); err != nil {
			return err
		}
		claim.Status.Phase = corev1.ClaimBound
		if err := e.Target.Client.Status().Update(ctx, claim); err != nil {
			return err
		}
	}
	return nil
}
