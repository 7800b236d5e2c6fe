package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// Machine is a VM with its simulated node, and the way to their two objects.
type Machine struct {
	// Name is the Machine's, and the VM's in its simulator.
	Name     string
	NodeName string
	Pool     *Pool
	// UserData is what the VM was created with, its placeholders filled.
	UserData []byte

	env      *Env
	number   int64
	template machinev1.NodeTemplateSpec
	behavior atomic.Pointer[Behavior]
	wakeups  chan struct{}
	diskOnce sync.Once
}

// Machine returns the one of that name, even if it has been deleted, or nil.
func (e *Env) Machine(name string) *Machine {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.machines[name]
}

// Machines returns all that ever had a VM, by pool and age.
func (e *Env) Machines() []*Machine {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.SortedFunc(maps.Values(e.machines), func(a, b *Machine) int {
		return cmp.Or(cmp.Compare(a.Pool.Name, b.Pool.Name), cmp.Compare(a.Pool.Zone, b.Pool.Zone), cmp.Compare(a.number, b.number))
	})
}

// VM returns the VM's true state, which is Terminated once it is gone.
func (m *Machine) VM() sim.VM {
	vm, found := m.Pool.Cloud.Get(m.Name)
	if !found {
		return sim.VM{Name: m.Name, Power: cloud.Terminated}
	}
	return vm
}

func (m *Machine) gone() bool { return m.VM().Power == cloud.Terminated }

// Object reads the Machine.
func (m *Machine) Object(ctx context.Context) (*machinev1.Machine, error) {
	object := &machinev1.Machine{}
	return object, m.env.Control.Client.Get(ctx, client.ObjectKey{Namespace: m.env.Namespace, Name: m.Name}, object)
}

// Node reads the Node.
func (m *Machine) Node(ctx context.Context) (*corev1.Node, error) {
	node := &corev1.Node{}
	return node, m.env.Target.Client.Get(ctx, client.ObjectKey{Name: m.NodeName}, node)
}

// Record reads the Machine's record, which is zero if it has none.
func (m *Machine) Record(ctx context.Context) (*record.Record, error) {
	object, err := m.Object(ctx)
	if text, recorded := object.Annotations[record.Annotation]; recorded {
		return record.Parse(text)
	}
	return &record.Record{}, err
}

// Update changes the Machine.
func (m *Machine) Update(ctx context.Context, change func(*machinev1.Machine)) error {
	return Update(ctx, m.env.Control.Client, &machinev1.Machine{ObjectMeta: m.env.Named(m.Name)}, change)
}

// UpdateNode changes the Node, except for its status.
func (m *Machine) UpdateNode(ctx context.Context, change func(*corev1.Node)) error {
	return Update(ctx, m.env.Target.Client, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.NodeName}}, change)
}

// SetPhase stands in for MCM. Without it, a Machine stays Running whatever its Node does.
func (m *Machine) SetPhase(ctx context.Context, phase machinev1.MachinePhase) error {
	return UpdateStatus(ctx, m.env.Control.Client, &machinev1.Machine{ObjectMeta: m.env.Named(m.Name)}, func(object *machinev1.Machine) {
		object.Status.CurrentStatus = machinev1.CurrentStatus{Phase: phase, LastUpdateTime: metav1.Now()}
	})
}

// Delete deletes the Machine. Without MCM it also deletes the VM and the Node, and nothing replaces them.
func (m *Machine) Delete(ctx context.Context) error {
	err := client.IgnoreNotFound(m.env.Control.Client.Delete(ctx, &machinev1.Machine{ObjectMeta: m.env.Named(m.Name)}))
	if m.env.options.MCM {
		return err
	}
	m.Pool.Cloud.Delete(m.Name)
	return errors.Join(err, m.deleteNode(ctx))
}

// createVM makes the VM of a Machine. Its node does nothing until its kubelet is started.
func (p *Pool) createVM(object *machinev1.Machine, number int64, providerSpec, userData []byte) (*Machine, error) {
	vm, err := p.Cloud.Create(object.Name, providerSpec, userData)
	if err != nil {
		return nil, fmt.Errorf("create the VM of %s: %w", object.Name, err)
	}
	m := &Machine{
		Name: object.Name, NodeName: vm.NodeName, Pool: p, UserData: userData,
		env: p.env, number: number, template: object.Spec.NodeTemplateSpec, wakeups: make(chan struct{}, 1),
	}
	if !strings.Contains(m.NodeName, p.env.Namespace) {
		m.NodeName += "." + p.env.Namespace // another Env's cloud may hand out the same address
	}
	m.Behave(*p.behavior.Load())
	p.env.mu.Lock()
	defer p.env.mu.Unlock()
	p.env.machines[m.Name] = m
	return m, nil
}

// addMachine does in a few requests what MCM and a booting node take a while for.
func (p *Pool) addMachine(ctx context.Context, number int64, template machinev1.MachineTemplateSpec) error {
	template = *template.DeepCopy()
	object := &machinev1.Machine{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	object.Namespace, object.Name = p.env.Namespace, fmt.Sprintf("%s-%05d", p.Deployment, number)
	placeholders := strings.NewReplacer("<<BOOTSTRAP_TOKEN>>", rand.String(6)+"."+rand.String(16), "<<MACHINE_NAME>>", object.Name)
	m, err := p.createVM(object, number, p.ProviderSpec, []byte(placeholders.Replace(string(p.UserData))))
	if err != nil {
		return err
	}
	k := &kubelet{Machine: m}
	node, err := k.registerBootstrapped(ctx)
	if err != nil {
		return err
	}
	k.start()
	object.Labels[machinev1.NodeLabelKey] = m.NodeName
	metav1.SetMetaDataAnnotation(&object.ObjectMeta, "machinepriority.machine.sapcloud.io", "3")
	object.Spec.ProviderID = m.VM().MachineProviderID
	if err := p.env.Control.Client.Create(ctx, object); err != nil {
		return err
	}
	unset := client.MergeFrom(object.DeepCopy()) // not an update, which a running controller could make conflict
	object.Status = machinev1.MachineStatus{
		Conditions:    node.Status.Conditions,
		CurrentStatus: machinev1.CurrentStatus{Phase: machinev1.MachineRunning, LastUpdateTime: metav1.Now()},
		LastOperation: machinev1.LastOperation{
			Type: machinev1.MachineOperationCreate, State: machinev1.MachineStateSuccessful,
			Description: "Machine " + m.Name + " joined the cluster", LastUpdateTime: metav1.Now(),
		},
	}
	return p.env.Control.Client.Status().Patch(ctx, object, unset)
}
