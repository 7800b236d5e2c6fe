package e2e

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	mcmcrds "github.com/gardener/machine-controller-manager/kubernetes"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
)

// generator makes values that a schema admits, with a liking for those that Go's types do not.
type generator struct{ *rand.Rand }

func pick[T any](g generator, values ...T) T { return values[g.IntN(len(values))] }

func (g generator) value(schema apiextensionsv1.JSONSchemaProps) any {
	switch {
	case schema.XIntOrString:
		return pick[any](g, int64(1), "2", "3e9")
	case schema.XPreserveUnknownFields != nil && len(schema.Properties) == 0:
		return g.anyObject(3)
	case schema.Type == "object":
		return g.object(schema)
	case schema.Type == "array":
		return []any{g.value(*schema.Items.Schema)}[:g.IntN(2)]
	case schema.Type == "boolean":
		return pick(g, true, false)
	case schema.Type == "integer":
		return pick[int64](g, 0, 1, 3, -1, math.MaxInt32, math.MinInt32)
	case schema.Format == "date-time":
		return pick(g, "2026-01-02T03:04:05Z", "2026-01-02t03:04:05z", "0000-01-01T00:00:00.123456789012+23:59")
	}
	return pick(g, "", "x", "Running", "GCP", "10m", "-1 day", "\x00\u2028\"", "gce:///a/b/c")
}

func (g generator) object(schema apiextensionsv1.JSONSchemaProps) map[string]any {
	object := map[string]any{}
	for _, key := range slices.Sorted(maps.Keys(schema.Properties)) {
		if slices.Contains(schema.Required, key) || g.IntN(8) > 0 {
			object[key] = g.value(schema.Properties[key])
		}
	}
	if more := schema.AdditionalProperties; more != nil && more.Schema != nil {
		object["key"] = g.value(*more.Schema)
	}
	return object
}

func (g generator) anyObject(depth int) map[string]any {
	object := map[string]any{}
	for range g.IntN(4) {
		key := pick(g, "labels", "labels", "annotations", "annotations", "Labels", "name", "uid", "generation", "creationTimestamp",
			"deletionTimestamp", "ownerReferences", "tier", record.Prefix+"mode")
		object[key] = g.anything(depth - 1)
	}
	return object
}

func (g generator) anything(depth int) any {
	if depth > 0 && g.IntN(2) == 0 {
		return pick[any](g, g.anyObject(depth), g.anyObject(depth), []any{g.anything(depth - 1)})
	}
	return pick[any](g, nil, true, int64(1), 1.5, 1e300, "", "enforce", "never")
}

func TestWhateverTheCRDsAdmitIsDecoded(t *testing.T) {
	const each = 40
	env, g := newEnv(t), generator{rand.New(rand.NewPCG(12, 0))}
	control, err := cluster.Connect(env.Control.Config)
	env.Must(err)
	counts := map[string]func() (watched, listed int){
		"Machine":           watchAndList(env, cluster.Custom[view.MachineJSON, view.Machine](control, env.Namespace, "machines")),
		"MachineClass":      watchAndList(env, cluster.Custom[view.ClassJSON, view.Class](control, env.Namespace, "machineclasses")),
		"MachineSet":        watchAndList(env, cluster.Custom[view.SetJSON, view.Set](control, env.Namespace, "machinesets")),
		"MachineDeployment": watchAndList(env, cluster.Custom[view.DeploymentJSON, view.Deployment](control, env.Namespace, "machinedeployments")),
	}
	run := env.Run("--default=mode=enforce")

	for _, crd := range mcmcrds.CRDs {
		kind, admitted := crd.Spec.Names.Kind, 0
		for i := range each {
			fields := g.object(*crd.Spec.Versions[0].Schema.OpenAPIV3Schema)
			object := untyped(env, kind, fmt.Sprint("odd-", i))
			maps.Copy(fields, object.Object)
			object.Object = maps.Clone(fields)
			err := env.Control.Client.Create(t.Context(), object)
			if apierrors.IsInvalid(err) {
				continue
			}
			env.Must(err)
			if admitted++; fields["status"] != nil {
				object.Object["status"] = fields["status"]
				if err := env.Control.Client.Status().Update(t.Context(), object); !apierrors.IsInvalid(err) && !apierrors.IsConflict(err) {
					env.Must(err)
				}
			}
		}
		if admitted < each/4 {
			t.Errorf("the API server admitted only %d objects of kind %s", admitted, kind)
		}
		env.Eventually(func() error {
			watched, listed := counts[kind]()
			return expectThat(watched == admitted && listed == admitted, "of %d objects of kind %s, %d were watched and %d listed", admitted, kind, watched, listed)
		})
	}

	expectBlanked(env, gcpMachine(env, "witness"))
	if strings.Contains(run.Stderr(), "Cannot refresh") {
		t.Errorf("a cache failed; %s", run.Tail(20))
	}
	if audit := env.Exec("audit"); !strings.Contains(audit.Stdout, "witness") || !strings.Contains(audit.Stdout+audit.Stderr, "InvalidObject") {
		t.Errorf("the audit must list the witness, and name a flaw: %+v", audit)
	}
}

// watchAndList returns a function that counts the objects that came by the watch, and those in a new list.
func watchAndList[T any](env *sandboxtest.Env, informer cluster.Informer[T]) func() (watched, listed int) {
	var watched, listed cluster.Store[T]
	lists := make(chan struct{}, 100)
	watched.OnSync = func() { lists <- struct{}{} }
	go informer.Run(env.T.Context(), &watched)
	<-lists
	return func() (int, int) {
		if len(lists) > 0 {
			env.T.Fatalf("the watch of %s broke", informer.Name)
		}
		env.Must(informer.Load(env.T.Context(), &listed))
		return len(watched.All()), len(listed.All())
	}
}
