package sandbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Kind is the controller of a Workload.
type Kind int

// The kinds.
const (
	Deployment Kind = iota
	StatefulSet
	DaemonSet
)

// Workload is run by Kubernetes' own controllers, so its target needs Controllers and Scheduler.
type Workload struct {
	Kind Kind
	// Name is also the value of its pods' AppLabel.
	Name     string
	Replicas int
	// On, in place of Replicas, has a Deployment begin with a pod on each of these. Their successors are the scheduler's to place.
	On []*Machine
	// VolumeZones, in place of Replicas, gives a StatefulSet a pod with a volume in each of these zones.
	VolumeZones []int
	// MilliCPU is what each pod requests, of a node's 4,000.
	MilliCPU int64
	// Budget adds a disruption budget that allows one unavailable pod.
	Budget bool
	Pods   PodBehavior
	Edits  []PodEdit
}

// PodEdit changes a workload's pod template.
type PodEdit func(*corev1.PodTemplateSpec)

// Wanted is the number of pods that the owner wants, and 0 for a DaemonSet.
func (w Workload) Wanted() int { return max(w.Replicas, len(w.On), len(w.VolumeZones)) }

// Deploy creates the workloads in the Env's namespace, and waits until all their pods are Ready.
func (e *Env) Deploy(ctx context.Context, workloads ...Workload) error {
	group, groupCtx := errgroup.WithContext(ctx)
	for _, w := range workloads {
		group.Go(func() error { return e.CreateWorkload(groupCtx, w) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, w := range workloads {
		if err := Until(ctx, func() error { return e.WorkloadReady(ctx, w) }); err != nil {
			return err
		}
	}
	return nil
}

// CreateWorkload is Deploy without the wait.
func (e *Env) CreateWorkload(ctx context.Context, w Workload) error {
	e.workloads.Store(w.Name, w)
	e.BehavePods(w.Name, w.Pods)
	template := e.PodTemplate(w.Name)
	if w.MilliCPU > 0 {
		template.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: *resource.NewMilliQuantity(w.MilliCPU, resource.DecimalSI)}
	}
	for _, edit := range w.Edits {
		edit(&template)
	}
	selector, replicas := &metav1.LabelSelector{MatchLabels: map[string]string{AppLabel: w.Name}}, new(int32(w.Wanted()))
	var owner client.Object
	var err error
	switch w.Kind {
	case Deployment:
		deployment := &appsv1.Deployment{ObjectMeta: e.Named(w.Name), Spec: appsv1.DeploymentSpec{Replicas: replicas, Selector: selector, Template: template}}
		owner, err = deployment, e.placePods(ctx, deployment, w.On)
	case StatefulSet:
		set := &appsv1.StatefulSet{ObjectMeta: e.Named(w.Name), Spec: appsv1.StatefulSetSpec{
			Replicas: replicas, Selector: selector, Template: template, PodManagementPolicy: appsv1.ParallelPodManagement,
		}}
		owner, err = set, e.bindVolumes(ctx, set, w.VolumeZones)
	case DaemonSet:
		daemons := &appsv1.DaemonSet{ObjectMeta: e.Named(w.Name), Spec: appsv1.DaemonSetSpec{Selector: selector, Template: template}}
		owner, daemons.Labels = daemons, template.Labels
	}
	if err == nil {
		err = e.Target.Client.Create(ctx, owner)
	}
	if err == nil && w.Budget {
		err = e.Target.Client.Create(ctx, &policyv1.PodDisruptionBudget{
			ObjectMeta: e.Named(w.Name), Spec: policyv1.PodDisruptionBudgetSpec{Selector: selector, MaxUnavailable: new(intstr.FromInt32(1))},
		})
	}
	if err != nil {
		return fmt.Errorf("create workload %s: %w", w.Name, err)
	}
	return nil
}

// RemoveWorkload deletes a workload with its budget and its pods, since no garbage collector runs.
func (e *Env) RemoveWorkload(ctx context.Context, name string) error {
	e.workloads.Delete(name)
	var errs []error
	for _, owner := range []client.Object{&appsv1.Deployment{}, &appsv1.StatefulSet{}, &appsv1.DaemonSet{}, &policyv1.PodDisruptionBudget{}} {
		owner.SetNamespace(e.Namespace)
		owner.SetName(name)
		errs = append(errs, client.IgnoreNotFound(e.Target.Client.Delete(ctx, owner)))
	}
	for _, owned := range []client.Object{&appsv1.ReplicaSet{}, &corev1.Pod{}} {
		errs = append(errs, e.Target.Client.DeleteAllOf(ctx, owned, client.InNamespace(e.Namespace), client.MatchingLabels{AppLabel: name}))
	}
	return errors.Join(errs...)
}

// placePods makes pods on the given nodes, and a ReplicaSet that adopts them and that the Deployment will adopt.
func (e *Env) placePods(ctx context.Context, deployment *appsv1.Deployment, machines []*Machine) error {
	if len(machines) == 0 {
		return nil
	}
	const hash = "5d4f8c7b9"
	spec, target := deployment.Spec.DeepCopy(), e.Target.Client
	spec.Template.Labels[appsv1.DefaultDeploymentUniqueLabelKey] = hash
	spec.Selector.MatchLabels[appsv1.DefaultDeploymentUniqueLabelKey] = hash
	set := &appsv1.ReplicaSet{ObjectMeta: e.Named(deployment.Name + "-" + hash), Spec: appsv1.ReplicaSetSpec{Replicas: spec.Replicas, Selector: spec.Selector, Template: spec.Template}}
	set.Labels = maps.Clone(spec.Template.Labels)
	for _, m := range machines {
		template := spec.Template.DeepCopy()
		pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
		pod.Namespace, pod.GenerateName, pod.Spec.NodeName = e.Namespace, set.Name+"-", m.NodeName
		if err := target.Create(ctx, pod); err != nil {
			return err
		}
	}
	// An owner that came before its controller had seen these would make pods of its own.
	if err := Until(ctx, func() error { return e.podsReady(ctx, deployment.Name, len(machines)) }); err != nil {
		return err
	}
	if err := target.Create(ctx, set); err != nil {
		return err
	}
	return Until(ctx, func() error {
		if err := target.Get(ctx, client.ObjectKeyFromObject(set), set); err != nil || set.Status.Replicas == *set.Spec.Replicas {
			return err
		}
		return fmt.Errorf("ReplicaSet %s has not adopted its pods", set.Name)
	})
}

// PodsOf reads a workload's pods, those that are ending included.
func (e *Env) PodsOf(ctx context.Context, app string) ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := e.Target.Client.List(ctx, &pods, client.InNamespace(e.Namespace), client.MatchingLabels{AppLabel: app})
	return pods.Items, err
}

// WorkloadReady fails unless all of the workload's pods are Ready, and its budget has counted them.
func (e *Env) WorkloadReady(ctx context.Context, w Workload) error {
	wanted, named := w.Wanted(), client.ObjectKey{Namespace: e.Namespace, Name: w.Name}
	if w.Kind == DaemonSet {
		daemons := &appsv1.DaemonSet{}
		if err := e.Target.Client.Get(ctx, named, daemons); err != nil {
			return err
		}
		wanted = max(1, int(daemons.Status.DesiredNumberScheduled))
	}
	if err := e.podsReady(ctx, w.Name, wanted); err != nil || !w.Budget {
		return err
	}
	budget := &policyv1.PodDisruptionBudget{}
	if err := e.Target.Client.Get(ctx, named, budget); err != nil || budget.Status.DisruptionsAllowed > 0 && int(budget.Status.CurrentHealthy) == wanted {
		return err
	}
	return fmt.Errorf("the budget of %s has not counted its pods", w.Name)
}

func (e *Env) podsReady(ctx context.Context, app string, wanted int) error {
	pods, err := e.PodsOf(ctx, app)
	if ready := len(slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return !serving(&pod) })); err == nil && (ready != wanted || len(pods) != wanted) {
		err = fmt.Errorf("workload %s has %d pods, %d of them ready, and wants %d", app, len(pods), ready, wanted)
	}
	return err
}

// serving is true of a pod that a Service would send requests to.
func serving(pod *corev1.Pod) bool { return PodReady(pod) && pod.DeletionTimestamp == nil }

// AddService gives a workload a Service, which no other Env sees.
func (e *Env) AddService(ctx context.Context, app string, kind corev1.ServiceType) error {
	return e.Target.Client.Create(ctx, &corev1.Service{ObjectMeta: e.Named(app), Spec: corev1.ServiceSpec{
		Type: kind, Selector: map[string]string{AppLabel: app}, Ports: []corev1.ServicePort{{Port: 443}},
	}})
}
