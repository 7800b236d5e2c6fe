// Package sandbox is the world that tests, the demo and the benchmarks put the
// binary in: real API servers, MCM's real controllers, and simulated clouds and
// nodes, all on loopback. Package sandboxtest binds it to a test.
package sandbox

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/azuresim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/gcpsim"
)

// EnvLabel holds the Env's namespace on each of its Nodes.
const EnvLabel = "sandbox.test/env"

// Options shape an Env. The zero value is fast, and has no MCM.
type Options struct {
	// Namespace is random by default. It is also the cluster's name in the clouds.
	Namespace string
	// MCM runs MCM's two controllers, and has them create the Machines, which takes 3 to 15 s.
	MCM bool
	// MCMFlags go to its machine controller, as in "--machine-health-timeout=3s".
	MCMFlags []string
	// StepDelay is how long a node takes for each step of its bootstrap or boot; 30 ms by default.
	StepDelay time.Duration
	// NoHeartbeats leaves out the nodes' Leases, which thousands of nodes would swamp the machine with.
	NoHeartbeats bool
	// ShutdownTaint taints the Node of a stopped VM until it is Ready again, as the cloud-controller-manager does.
	ShutdownTaint bool

	AWS   awssim.Options
	GCP   gcpsim.Options
	Azure azuresim.Options
}

// Env is one shoot: a namespace in each cluster, three clouds, and its own Machines and Nodes.
type Env struct {
	Namespace       string
	Control, Target *Cluster
	// ControlProxy and TargetProxy carry the binary's requests and no others, with all rights.
	ControlProxy, TargetProxy *Proxy

	AWS   *awssim.Cloud
	GCP   *gcpsim.Cloud
	Azure *azuresim.Cloud

	options  Options
	dir      string
	fence    *fence
	nodes    *nodeWatch
	mcm      []*Process
	life     context.Context
	end      context.CancelFunc
	kubelets sync.WaitGroup

	podBehaviors sync.Map // from a workload's name to its PodBehavior
	workloads    sync.Map // from a workload's name to its Workload

	mu        sync.Mutex
	pools     map[string]*Pool
	machines  map[string]*Machine
	processes []*Process
	closers   []func()
}

// NewEnv makes an Env with no pools. It lives until Close.
func (c *Clusters) NewEnv(ctx context.Context, options Options) (*Env, error) {
	if options.Namespace == "" {
		options.Namespace = "shoot--test--" + rand.String(6)
	}
	if options.StepDelay == 0 {
		options.StepDelay = 30 * time.Millisecond
	}
	e := &Env{
		Namespace: options.Namespace, Control: c.Control, Target: c.Target, options: options,
		AWS: awssim.Start(options.AWS), GCP: gcpsim.Start(options.GCP), Azure: azuresim.Start(options.Azure),
		fence: newFence(), pools: map[string]*Pool{}, machines: map[string]*Machine{},
	}
	e.life, e.end = context.WithCancel(context.WithoutCancel(ctx))
	e.onClose(e.fence.server.Close)
	for _, cloud := range e.Clouds() {
		e.onClose(cloud.Close)
		cloud.OnPower(func(vm sim.VM) { e.Machine(vm.Name).wake() })
	}
	if err := e.start(ctx); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// Clouds returns the three simulators.
func (e *Env) Clouds() []sim.Cloud { return []sim.Cloud{e.GCP, e.Azure, e.AWS} }

func (e *Env) start(ctx context.Context) (err error) {
	if e.dir, err = os.MkdirTemp("", "sandbox-env-"); err != nil {
		return err
	}
	for _, cluster := range slices.Compact([]*Cluster{e.Control, e.Target}) {
		cluster.tenants.Store(e.Namespace, true)
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: e.Namespace}}
		if err := cluster.Client.Create(ctx, namespace); client.IgnoreAlreadyExists(err) != nil {
			return err
		}
	}
	if e.ControlProxy, err = e.NewProxy(e.Control, e.Control.Config); err != nil {
		return err
	}
	if e.TargetProxy, err = e.NewProxy(e.Target, e.Target.Config); err != nil {
		return err
	}
	if err := e.writeCACerts(); err != nil {
		return err
	}
	e.nodes = e.Target.watchNodes()
	if e.options.MCM {
		return e.startMCM()
	}
	return nil
}

func (e *Env) onClose(closer func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closers = append(e.closers, closer)
}

// Close ends the Env's processes, nodes and clouds. It fails if the binary
// reported a race, panicked, or tried to reach a host outside the sandbox.
func (e *Env) Close() error {
	for _, process := range slices.Concat(e.Processes(), e.mcm) {
		process.Kill()
	}
	e.mu.Lock()
	e.end()
	closers := e.closers
	e.closers = nil
	e.mu.Unlock()
	e.kubelets.Wait()
	for _, closer := range slices.Backward(closers) {
		closer()
	}
	return errors.Join(e.misconduct(), os.RemoveAll(e.dir))
}

// Vacate removes a closed Env's Nodes and workloads, which would keep a shared cluster's controllers busy, and show in other Envs.
func (e *Env) Vacate(ctx context.Context) error {
	target, own := e.Target.Client, client.InNamespace(e.Namespace)
	defer e.Control.tenants.Delete(e.Namespace)
	defer e.Target.tenants.Delete(e.Namespace)
	var errs []error
	for _, kind := range []client.Object{
		&appsv1.Deployment{}, &appsv1.ReplicaSet{}, &appsv1.StatefulSet{}, &appsv1.DaemonSet{}, &policyv1.PodDisruptionBudget{}, &corev1.Service{}, &corev1.Pod{},
	} {
		errs = append(errs, target.DeleteAllOf(ctx, kind, own, client.GracePeriodSeconds(0)))
	}
	for _, m := range e.Machines() {
		errs = append(errs, m.deleteNode(ctx))
	}
	return errors.Join(errs...)
}

func (m *Machine) deleteNode(ctx context.Context) error {
	target, node := m.env.Target.Client, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.NodeName}}
	err := target.Patch(ctx, node, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`)))
	if err == nil {
		err = target.Delete(ctx, node)
	}
	return client.IgnoreNotFound(err)
}
