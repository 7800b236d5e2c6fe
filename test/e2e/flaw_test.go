package e2e

import (
	"context"
	"strings"
	"testing"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// untyped names one of MCM's objects in a form that takes what their Go types do not.
func untyped(env *sandboxtest.Env, kind, name string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(machinev1.SchemeGroupVersion.WithKind(kind))
	object.SetNamespace(env.Namespace)
	object.SetName(name)
	return object
}

// patchNodeTemplate merges JSON into the metadata of a Machine's or a MachineDeployment's node template.
func patchNodeTemplate(env *sandboxtest.Env, kind, name, metadata string) {
	env.T.Helper()
	patch := `{"spec":{"nodeTemplate":{"metadata":` + metadata + `}}}`
	if kind == "MachineDeployment" {
		patch = `{"spec":{"template":` + patch + `}}`
	}
	env.Must(env.Control.Client.Patch(env.T.Context(), untyped(env, kind, name), client.RawPatch(types.MergePatchType, []byte(patch))))
}

const unquotedLabel = `{"labels":{"tier":1}}`

func TestObjectThatDoesNotDecodeAffectsOnlyItself(t *testing.T) {
	env := newEnv(t)
	early, late := gcpMachine(env, "early"), env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Name: "late", Size: 1}).Machines()[0]
	siblings := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Name: "siblings", Size: 2, Policy: enforce}).Machines()
	bystander := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Name: "bystander", Size: 1}).Machines()[0]
	// These come in a list, and the next by the watch.
	patchNodeTemplate(env, "MachineDeployment", early.Pool.Deployment, unquotedLabel)
	patchNodeTemplate(env, "Machine", siblings[0].Name, `{"annotations":["userdata.machine.sapcloud.io/mode=disabled"]}`)
	patchNodeTemplate(env, "MachineDeployment", bystander.Pool.Deployment, unquotedLabel)
	run := env.Run()
	expectBlanked(env, siblings[1])
	patchNodeTemplate(env, "MachineDeployment", late.Pool.Deployment, `{"labels":{"spot":true},"annotations":{"userdata.machine.sapcloud.io/mode":"enforce"}}`)
	expectBlanked(env, gcpMachine(env, "witness"))

	audit := env.Exec("audit")
	for m, object := range map[*sandbox.Machine]string{
		early:       "MachineDeployment " + early.Pool.Deployment,
		late:        "MachineDeployment " + late.Pool.Deployment,
		siblings[0]: "Machine " + siblings[0].Name,
		bystander:   "MachineDeployment " + bystander.Pool.Deployment,
	} {
		want := object + " cannot be read: spec."
		if m != bystander {
			waitForEvent(env, m, want)
		}
		if !strings.Contains(strings.Join(strings.Fields(audit.Stdout), " "), want) || !strings.Contains(run.Stderr(), want) {
			t.Errorf("the audit and the log must say %q: %+v", want, audit)
		}
		expectUntouched(env, m)
	}
	if audit.Code == 0 || !strings.Contains(audit.Stdout, "witness") {
		t.Errorf("the audit must fail, and list the other machines: %+v", audit)
	}
	if got := strings.Count(audit.Stdout, "none (InvalidObject)"); got != 4 {
		t.Errorf("the audit says of %d machines, not 4, that enforcing would not touch them: %s", got, audit.Stdout)
	}
	if r := env.Record(bystander); r.State != "" {
		t.Errorf("a machine that never opted in got the record %+v", r)
	}

	env.WaitFor(early, record.Failed, record.InvalidObject)
	patchNodeTemplate(env, "MachineDeployment", early.Pool.Deployment, `{"labels":{"tier":"1"}}`)
	expectBlanked(env, early)
}

func TestStoppedVMIsStartedThoughItsObjectsDoNotDecode(t *testing.T) {
	env := newEnv(t)
	m := awsMachine(env)
	mend := env.AWS.Gate().Intercept(func(call sim.Call) sim.Fault {
		return sim.Fault{DropRequest: call.Write && call.Op != "StopInstances"}
	})
	run := env.Run()
	waitForCall(env, env.AWS.Gate(), "StopInstances", m.Name)
	waitForPower(env, m, cloud.Stopped)
	run.Kill()
	mend()

	patchNodeTemplate(env, "MachineDeployment", m.Pool.Deployment, unquotedLabel)
	patchNodeTemplate(env, "Machine", m.Name, unquotedLabel)
	env.Run()
	waitForPower(env, m, cloud.Running)
	env.Eventually(func() error { return expectThat(!env.Node(m).Spec.Unschedulable, "the node is still cordoned") })
}

// fillAnnotations leaves so many bytes of what the API server allows.
func fillAnnotations(ctx context.Context, m *sandbox.Machine, spare int) error {
	return m.Update(ctx, func(object *machinev1.Machine) {
		delete(object.Annotations, "filler")
		size := len("filler")
		for key, value := range object.Annotations {
			size += len(key) + len(value)
		}
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, "filler", strings.Repeat("x", 256<<10-size-spare))
	})
}

func TestRestartEndsThoughItsRecordLosesItsRoom(t *testing.T) {
	env := newEnv(t)
	m := awsMachine(env)
	env.AWS.Gate().Intercept(func(call sim.Call) sim.Fault {
		if call.Op == "StopInstances" && call.Write {
			if err := fillAnnotations(t.Context(), m, 0); err != nil {
				t.Error(err)
			}
		}
		return sim.Fault{}
	})
	env.Run()

	waitForEvent(env, m, "no room for the record")
	env.Eventually(func() error {
		l, err := ledger.Store{Client: env.Control.Client, Namespace: env.Namespace}.Get(t.Context())
		env.Must(err)
		return expectThat(len(l.Restarts)+len(l.Halts) == 0 && !env.Node(m).Spec.Unschedulable, "the restart has not ended: %+v", l)
	})
	env.Must(fillAnnotations(t.Context(), m, 8<<10))
	env.WaitFor(m, record.Scrubbed, "")
	if vm := m.VM(); vm.Power != cloud.Running || vm.Stops != 1 {
		t.Errorf("the VM is %s after %d stops", vm.Power, vm.Stops)
	}
}

func TestMachineWithNoRoomForTheRecordIsNotTouched(t *testing.T) {
	env := newEnv(t)
	machines := poolOnEachCloud(env, 1, enforce)
	// The second has room for a short record, but not for every one.
	for i, spare := range []int{0, 600, 10} {
		env.Must(fillAnnotations(t.Context(), machines[i], spare))
	}
	env.Run()

	for _, m := range machines {
		waitForEvent(env, m, "no room for the record")
	}
	env.Consistently(quietTime, func() error {
		events := sandboxtest.Calls(env.ControlProxy.Gate(), func(call sim.Call) bool { return call.Op == "create events" })
		return expectThat(len(events) <= len(machines), "the Events repeat")
	})
	expectUntouched(env, machines...)
	expectNoCalls(env, "write to a Node", sandboxtest.Writes(env.TargetProxy.Gate()))
	for _, m := range machines {
		env.Must(fillAnnotations(t.Context(), m, 8<<10))
	}
	expectBlanked(env, machines...)
}
