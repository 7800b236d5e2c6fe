// Package restarts tests that a restart costs neither a machine nor a workload.
// Its tests share a pair of API servers, with kube-controller-manager and
// kube-scheduler on the target, and run the built binary.
package restarts

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

var clusters *sandbox.Clusters

var enforce = sandbox.Policy{"mode": "enforce"}

func TestMain(m *testing.M) {
	// The API servers take most of these tests' time. They inherit this, and need less of it.
	if err := os.Setenv("GOGC", "300"); err != nil {
		log.Fatal(err)
	}
	options := sandbox.ClusterOptions{Controllers: true, Scheduler: true, APIServerFlags: []string{"--enable-priority-and-fairness=false"}}
	os.Exit(sandboxtest.Main(m, options, &clusters))
}

// newEnv makes the test parallel, and gives it an empty Env on the shared clusters.
func newEnv(t *testing.T) *sandboxtest.Env {
	t.Helper()
	return newEnvWith(t, sandbox.Options{})
}

func newEnvWith(t *testing.T, options sandbox.Options) *sandboxtest.Env {
	t.Helper()
	t.Parallel()
	return sandboxtest.New(t, clusters, options)
}

// optIn sets the mode on one Machine, so that the rest of its pool only makes room.
func optIn(env *sandboxtest.Env, m *sandbox.Machine) {
	env.T.Helper()
	env.Must(setPolicy(env.T.Context(), m, enforce))
}

func setPolicy(ctx context.Context, m *sandbox.Machine, policy sandbox.Policy) error {
	return m.Update(ctx, func(object *machinev1.Machine) { policy.Apply(&object.ObjectMeta) })
}

func ledgerStore(env *sandboxtest.Env) ledger.Store {
	return ledger.Store{Client: env.Control.Client, Namespace: env.Namespace}
}

func readLedger(env *sandboxtest.Env) *ledger.Ledger {
	env.T.Helper()
	l, err := ledgerStore(env).Get(env.T.Context())
	env.Must(err)
	return l
}

// nodeMarks is all of a Node that a restart could leave changed.
type nodeMarks struct {
	Cordoned            bool
	Taints              []string
	Labels, Annotations map[string]string
}

// marksOf leaves out what Kubernetes' and MCM's controllers add and remove in their own time.
func marksOf(node *corev1.Node) nodeMarks {
	theirs := func(key, _ string) bool {
		return strings.HasPrefix(key, "node.kubernetes.io/") || strings.HasPrefix(key, "beta.kubernetes.io/") ||
			key == "node.machine.sapcloud.io/last-applied-anno-labels-taints"
	}
	marks := nodeMarks{Cordoned: node.Spec.Unschedulable, Labels: maps.Clone(node.Labels), Annotations: maps.Clone(node.Annotations)}
	maps.DeleteFunc(marks.Labels, theirs)
	maps.DeleteFunc(marks.Annotations, theirs)
	for _, taint := range node.Spec.Taints {
		if !theirs(taint.Key, "") {
			marks.Taints = append(marks.Taints, taint.ToString())
		}
	}
	slices.Sort(marks.Taints)
	return marks
}

// nodeAsItWas fails unless the Node has the same marks as before.
func nodeAsItWas(ctx context.Context, m *sandbox.Machine, before *corev1.Node) error {
	node, err := m.Node(ctx)
	if got, want := marksOf(node), marksOf(before); err == nil && !reflect.DeepEqual(got, want) {
		err = fmt.Errorf("the Node of %s is\n%+v, and was\n%+v", m.Name, got, want)
	}
	return err
}

// ledgerEmpty fails if the ledger lists a restart or a halt.
func ledgerEmpty(ctx context.Context, env *sandboxtest.Env) error {
	l, err := ledgerStore(env).Get(ctx)
	if err == nil && len(l.Restarts)+len(l.Halts) > 0 {
		err = fmt.Errorf("the ledger lists the restarts %+v and the halts %+v", l.Restarts, l.Halts)
	}
	return err
}

// scrubbedOnce fails unless the VM runs with blank userdata after exactly one stop, and the record says so.
func scrubbedOnce(ctx context.Context, m *sandbox.Machine) error { return scrubbedAfter(ctx, m, 1) }

func scrubbedAfter(ctx context.Context, m *sandbox.Machine, stops int) error {
	r, err := m.Record(ctx)
	switch vm := m.VM(); {
	case err != nil:
		return err
	case vm.Stops > stops:
		return sandbox.Final(fmt.Errorf("the VM of %s was stopped %d times, not %d", m.Name, vm.Stops, stops))
	case r.State != record.Scrubbed || r.Reason != record.Blanked || r.Restart != nil:
		return fmt.Errorf("machine %s is %s/%s (%s), and its VM is %s", m.Name, r.State, r.Reason, r.Message, vm.Power)
	case vm.Power != cloud.Running || vm.Stops != stops || len(vm.UserData[awssim.Slot]) > 0:
		return sandbox.Final(fmt.Errorf("machine %s is recorded as scrubbed, but its VM is %s after %d stops, with %d bytes of userdata",
			m.Name, vm.Power, vm.Stops, len(vm.UserData[awssim.Slot])))
	}
	return nil
}

// expectEndedWell waits until the VM runs scrubbed after one stop, the Node is as it was before, and the ledger is empty.
func expectEndedWell(env *sandboxtest.Env, m *sandbox.Machine, before *corev1.Node) {
	env.T.Helper()
	ctx := env.T.Context()
	env.Eventually(func() error {
		return errors.Join(scrubbedOnce(ctx, m), nodeAsItWas(ctx, m, before), ledgerEmpty(ctx, env))
	})
}
