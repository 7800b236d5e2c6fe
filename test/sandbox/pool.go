package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/azuresim"
)

// PoolLabel names a Node's worker pool, as in Gardener.
const PoolLabel = "worker.gardener.cloud/pool"

// Policy holds opt-in settings by their short keys, as in {"mode": "enforce"}.
type Policy map[string]string

// Apply sets the settings on an object as annotations. An empty value removes one.
func (p Policy) Apply(object *metav1.ObjectMeta) {
	for key, value := range p {
		metav1.SetMetaDataAnnotation(object, record.Prefix+key, value)
		if value == "" {
			delete(object.Annotations, record.Prefix+key)
		}
	}
}

// PoolSpec describes a worker pool. Only Cloud is required.
type PoolSpec struct {
	Cloud sim.Cloud
	// Name is the provider in lower case, by default.
	Name string
	Size int
	// Zone, from 1, makes this one zone's MachineDeployment of a pool that may have several.
	Zone int
	// Labels go on the pool's Nodes.
	Labels map[string]string
	// Policy goes on the pool's node template, and ClassPolicy on its class.
	Policy, ClassPolicy Policy
	// UserData, ProviderSpec and Credentials replace the function UserData's script and the simulator's own.
	UserData, ProviderSpec []byte
	Credentials            map[string][]byte
	// Taints are the pool's own, permanent ones.
	Taints []corev1.Taint
	// Behavior is what each of its nodes begins with.
	Behavior Behavior
	// Images is how many container images each Node lists. A real one has 50.
	Images int
	// Edit changes the MachineDeployment, and with it the Machines, before it is created.
	Edit func(*machinev1.MachineDeployment)
}

// Pool is a MachineDeployment with its class and Secrets.
type Pool struct {
	PoolSpec
	// Deployment, Class, UserDataSecret and CredentialsSecret are names in the Env's namespace.
	Deployment, Class, UserDataSecret, CredentialsSecret string

	env        *Env
	needsToken bool
	born       atomic.Int64
	behavior   atomic.Pointer[Behavior]
}

// AddPool creates a pool and scales it to its size.
func (e *Env) AddPool(ctx context.Context, spec PoolSpec) (*Pool, error) {
	p := &Pool{PoolSpec: spec, env: e, needsToken: e.options.MCM && spec.UserData == nil}
	p.behavior.Store(&spec.Behavior)
	p.Name = cmp.Or(p.Name, strings.ToLower(p.Cloud.Provider()))
	p.Deployment = e.Namespace + "-" + p.Name + "-z" + strconv.Itoa(max(1, p.Zone))
	p.Class = p.Deployment + "-7c9d4"
	p.UserDataSecret, p.CredentialsSecret = p.Class, "cloudprovider-"+p.Name
	if p.Labels = maps.Collect(maps.All(p.Labels)); p.Zone > 0 {
		p.Labels[corev1.LabelTopologyZone] = ZoneName(p.Zone)
		p.CredentialsSecret += "-z" + strconv.Itoa(p.Zone)
	}
	if p.UserData == nil {
		p.UserData = UserData()
	}
	if p.ProviderSpec == nil {
		p.ProviderSpec = p.Cloud.ProviderSpec(e.Namespace)
	}
	if p.Credentials == nil {
		p.Credentials = p.Cloud.Credentials()
	}
	e.mu.Lock()
	e.pools[p.Name+p.Labels[corev1.LabelTopologyZone]] = p
	e.mu.Unlock()
	for _, object := range p.objects() {
		if err := e.Control.Client.Create(ctx, object); err != nil {
			return nil, fmt.Errorf("create pool %s: %w", p.Name, err)
		}
	}
	return p, p.Scale(ctx, p.Size)
}

// ZoneName is the zone's label value, from "region-1a" for 1.
func ZoneName(zone int) string { return fmt.Sprintf("region-1%c", 'a'+zone-1) }

// Machines returns those of the pool whose VM exists, oldest first.
func (p *Pool) Machines() []*Machine {
	return slices.DeleteFunc(p.env.Machines(), func(m *Machine) bool { return m.Pool != p || m.gone() })
}

// Update changes the MachineDeployment.
func (p *Pool) Update(ctx context.Context, change func(*machinev1.MachineDeployment)) error {
	deployment := &machinev1.MachineDeployment{ObjectMeta: p.env.Named(p.Deployment)}
	err := Update(ctx, p.env.Control.Client, deployment, change)
	if err != nil || p.env.options.MCM {
		return err
	}
	// Stand in for MCM: the change has been rolled out.
	return UpdateStatus(ctx, p.env.Control.Client, deployment, func(d *machinev1.MachineDeployment) {
		n := d.Spec.Replicas
		d.Status = machinev1.MachineDeploymentStatus{ObservedGeneration: d.Generation, Replicas: n, UpdatedReplicas: n, ReadyReplicas: n, AvailableReplicas: n}
	})
}

// SetPolicy changes the given settings on the pool, as an edit of a Shoot would.
func (p *Pool) SetPolicy(ctx context.Context, policy Policy) error {
	return p.Update(ctx, func(d *machinev1.MachineDeployment) { policy.Apply(&d.Spec.Template.Spec.NodeTemplateSpec.ObjectMeta) })
}

// Scale sets the pool's size. With MCM it returns at once: see WaitRunning. Without, it
// deletes the newest machines or adds Running ones, bootstrapped as far as their Behavior allows.
func (p *Pool) Scale(ctx context.Context, size int) error {
	var template machinev1.MachineTemplateSpec
	err := p.Update(ctx, func(d *machinev1.MachineDeployment) { d.Spec.Replicas, template = int32(size), d.Spec.Template })
	if err != nil || p.env.options.MCM {
		return err
	}
	machines := p.Machines()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for _, m := range machines[min(size, len(machines)):] {
		group.Go(func() error { return m.Delete(ctx) })
	}
	for range size - len(machines) {
		number := p.born.Add(1)
		group.Go(func() error { return p.addMachine(ctx, number, template) })
	}
	return group.Wait()
}

// Behave sets the behaviour of the pool's nodes, and of those to come.
func (p *Pool) Behave(behavior Behavior) {
	p.behavior.Store(&behavior)
	for _, m := range p.Machines() {
		m.Behave(behavior)
	}
}

// Expose copies an Azure pool's userdata to userData, where the API shows it. Stock
// MCM writes only customData. On the other clouds it is there to see already.
func (p *Pool) Expose() {
	for _, m := range p.Machines() {
		if p.Cloud == p.env.Azure {
			p.Cloud.SetUserData(m.Name, azuresim.Slot, m.UserData)
		}
	}
}

// WaitCreated waits until the pool has the VMs that it began with.
func (p *Pool) WaitCreated(ctx context.Context) error {
	return Until(ctx, func() error {
		if n := len(p.Machines()); n < p.Size {
			return errors.Join(alive(p.env.mcm), fmt.Errorf("pool %s has %d of %d VMs", p.Name, n, p.Size))
		}
		return nil
	})
}

// WaitRunning waits until the pool has as many Machines as it should, all Running, and its status says so.
func (p *Pool) WaitRunning(ctx context.Context) error {
	control := p.env.Control.Client
	return Until(ctx, func() error {
		var machines machinev1.MachineList
		d := &machinev1.MachineDeployment{ObjectMeta: p.env.Named(p.Deployment)}
		if err := errors.Join(alive(p.env.mcm),
			control.Get(ctx, client.ObjectKeyFromObject(d), d),
			control.List(ctx, &machines, client.InNamespace(d.Namespace), client.MatchingLabels{"name": d.Name}),
		); err != nil {
			return err
		}
		for _, m := range machines.Items {
			if phase := m.Status.CurrentStatus.Phase; phase != machinev1.MachineRunning {
				return fmt.Errorf("machine %s is in phase %q: %s", m.Name, phase, m.Status.LastOperation.Description)
			}
		}
		if want := d.Spec.Replicas; len(machines.Items) != int(want) || d.Status.AvailableReplicas != want {
			return fmt.Errorf("pool %s has %d machines, %d of them available, not %d", p.Name, len(machines.Items), d.Status.AvailableReplicas, want)
		}
		return nil
	})
}

// Named returns the metadata that names an object in the Env's namespace.
func (e *Env) Named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: e.Namespace, Name: name}
}

// Update reads the object that named names, changes it and writes it, again after a conflict.
func Update[T client.Object](ctx context.Context, c client.Client, named T, change func(T)) error {
	return rewrite(ctx, c, named, change, func(object T) error { return c.Update(ctx, object) })
}

// UpdateStatus is Update for the status.
func UpdateStatus[T client.Object](ctx context.Context, c client.Client, named T, change func(T)) error {
	return rewrite(ctx, c, named, change, func(object T) error { return c.Status().Update(ctx, object) })
}

func rewrite[T client.Object](ctx context.Context, c client.Client, named T, change func(T), write func(T) error) error {
	backoff := retry.DefaultRetry
	backoff.Steps = 100
	return retry.RetryOnConflict(backoff, func() error {
		object := named.DeepCopyObject().(T)
		if err := c.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
			return err
		}
		change(object)
		return write(object)
	})
}
