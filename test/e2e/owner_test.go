package e2e

import (
	"strings"
	"testing"
	"time"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// selectBy gives a MachineDeployment other labels than Gardener's.
func selectBy(labels map[string]string) func(*machinev1.MachineDeployment) {
	return func(d *machinev1.MachineDeployment) {
		d.Spec.Selector.MatchLabels, d.Spec.Template.Labels = labels, labels
	}
}

// ownedPool adds a pool like MCM's sample: a MachineSet owns its Machines, which have these labels and none of Gardener's.
func ownedPool(env *sandboxtest.Env, spec sandbox.PoolSpec, setName string, labels map[string]string) *sandbox.Pool {
	env.T.Helper()
	owner := func(kind, name string) []metav1.OwnerReference {
		return []metav1.OwnerReference{{APIVersion: machinev1.SchemeGroupVersion.String(), Kind: kind, Name: name, UID: "1", Controller: new(true)}}
	}
	spec.Edit = func(d *machinev1.MachineDeployment) {
		selectBy(labels)(d)
		set := &machinev1.MachineSet{ObjectMeta: env.Named(strings.ReplaceAll(setName, "DEPLOYMENT", d.Name))}
		set.OwnerReferences = owner("MachineDeployment", d.Name)
		env.Must(env.Control.Client.Create(env.T.Context(), set))
		d.Spec.Template.OwnerReferences, d.Spec.Template.Spec.NodeTemplateSpec.Labels = owner("MachineSet", set.Name), nil
	}
	pool, err := env.AddPool(env.T.Context(), spec)
	env.Must(err)
	return pool
}

func annotateDeployment(env *sandboxtest.Env, pool *sandbox.Pool, policy sandbox.Policy) {
	env.T.Helper()
	env.Must(pool.Update(env.T.Context(), func(d *machinev1.MachineDeployment) { policy.Apply(&d.ObjectMeta) }))
}

func freeze(env *sandboxtest.Env, pool *sandbox.Pool) {
	env.T.Helper()
	env.Must(pool.Update(env.T.Context(), func(d *machinev1.MachineDeployment) { d.Labels["freeze"] = "True" }))
}

// failOps answers the requests through a gate that have one of the ops with a failure.
func failOps(gate *sim.Gate, failure sim.Failure, ops ...string) (mend func()) {
	return gate.Intercept(func(call sim.Call) sim.Fault {
		for _, op := range ops {
			if call.Op == op {
				return sim.Fault{Fail: failure}
			}
		}
		return sim.Fault{}
	})
}

func TestDeploymentIsFoundThroughOwnerReferences(t *testing.T) {
	env := newEnv(t)
	spec := sandbox.PoolSpec{Cloud: env.AWS, Name: "unlabelled", Size: 2, ClassPolicy: enforce}
	unlabelled := ownedPool(env, spec, "first-set", map[string]string{"test-label": "test-label"})
	spec.Name = "mislabelled"
	mislabelled := ownedPool(env, spec, "second-set", map[string]string{"name": "my-app"})
	freeze(env, unlabelled)
	freeze(env, mislabelled)
	env.Run()

	for _, pool := range []*sandbox.Pool{unlabelled, mislabelled} {
		env.WaitForAll(pool, record.Waiting, record.PoolFrozen)
		expectUntouched(env, pool.Machines()...)
		if result := env.Exec("explain", pool.Machines()[0].Name); !strings.Contains(result.Stdout, "frozen MachineDeployment "+pool.Deployment) {
			t.Errorf("explain does not know the MachineDeployment: %+v", result)
		}
	}
}

func TestDeploymentIsFoundWhereMachineSetsMayNotBeListed(t *testing.T) {
	env := newEnv(t)
	spec := sandbox.PoolSpec{Cloud: env.AWS, Name: "labelled", Size: 1, ClassPolicy: enforce}
	labelled := ownedPool(env, spec, "first-set", map[string]string{"name": env.Namespace + "-labelled-z1"})
	spec.Name = "unlabelled"
	unlabelled := ownedPool(env, spec, "DEPLOYMENT-5f7c9", map[string]string{"test-label": "test-label"})
	freeze(env, labelled)
	freeze(env, unlabelled)
	failOps(env.ControlProxy.Gate(), sim.Deny, "list machinesets", "watch machinesets")
	env.Run()

	env.WaitForAll(labelled, record.Waiting, record.PoolFrozen)
	env.WaitForAll(unlabelled, record.Waiting, record.PoolFrozen)
	if result := env.Exec("audit"); result.Code != 0 || !strings.Contains(result.Stdout+result.Stderr, "MachineSets") {
		t.Errorf("the audit must pass, with a note: %+v", result)
	}
}

func TestHaltUnderThePoolsOldNameHolds(t *testing.T) {
	env := newEnv(t)
	spec := sandbox.PoolSpec{Cloud: env.AWS, Name: "a", Size: 1, ClassPolicy: enforce}
	a := ownedPool(env, spec, "first-set", map[string]string{"test-label": "a"})
	spec.Name = "b"
	b := ownedPool(env, spec, "second-set", map[string]string{"name": "my-app"})
	_, err := ledger.Store{Client: env.Control.Client, Namespace: env.Namespace}.Update(t.Context(), func(l *ledger.Ledger) error {
		l.Halts["gone-1"] = ledger.Halt{Pool: a.Class, Message: "the node did not return", Since: time.Now()}
		l.Halts["gone-2"] = ledger.Halt{Pool: "my-app", Message: "the node did not return", Since: time.Now()}
		return nil
	})
	env.Must(err)
	env.Run()
	env.WaitForAll(a, record.Waiting, record.PoolHalted)
	env.WaitForAll(b, record.Waiting, record.PoolHalted)

	// One by its old name, the other by its new one.
	for _, c := range []struct {
		name string
		pool *sandbox.Pool
	}{{a.Class, a}, {b.Deployment, b}} {
		expectUntouched(env, c.pool.Machines()...)
		if result := env.Exec("resume", c.name); result.Code != 0 {
			t.Fatalf("resume %s: %+v", c.name, result)
		}
		expectBlanked(env, c.pool.Machines()...)
	}
}

func TestDeploymentsAnnotationsCountBetweenTheClassAndTheNodeTemplate(t *testing.T) {
	env := newEnv(t)
	disabled := sandbox.Policy{"mode": "disabled"}
	overClass := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Name: "class", Size: 1, ClassPolicy: enforce})
	underTemplate := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Name: "template", Size: 1, Policy: enforce})
	annotateDeployment(env, overClass, disabled)
	annotateDeployment(env, underTemplate, disabled)
	env.Run("--default=mode=enforce")

	expectBlanked(env, underTemplate.Machines()...)
	time.Sleep(quietTime)
	expectUntouched(env, overClass.Machines()...)
	want := "MachineDeployment " + overClass.Deployment + ", overriding --default and MachineClass"
	if result := env.Exec("explain", "--default=mode=enforce", overClass.Machines()[0].Name); !strings.Contains(result.Stdout, want) {
		t.Errorf("explain lacks %q: %+v", want, result)
	}
	annotateDeployment(env, overClass, sandbox.Policy{"mode": ""})
	expectBlanked(env, overClass.Machines()...)
}

func TestOwnersThatMCMSetsLeadToTheDeployment(t *testing.T) {
	env := newEnvWith(t, sandbox.Options{MCM: true})
	env.Run()
	pool, err := env.AddPool(t.Context(), sandbox.PoolSpec{Cloud: env.GCP, Size: 1, Edit: selectBy(map[string]string{"name": "my-app"})})
	env.Must(err)
	env.Must(pool.WaitCreated(t.Context()))
	annotateDeployment(env, pool, enforce)
	expectBlanked(env, pool.Machines()...)
}
