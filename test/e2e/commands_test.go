package e2e

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
)

func setPolicy(env *sandboxtest.Env, m *sandbox.Machine, policy sandbox.Policy) {
	env.T.Helper()
	env.Must(m.Update(env.T.Context(), func(object *machinev1.Machine) { policy.Apply(&object.ObjectMeta) }))
}

func TestAWrongPlaceIsAnError(t *testing.T) {
	env := newEnv(t)
	commands := [][]string{{"pause"}, {"resume"}, {"status"}, {"audit", "--fail-on-findings"}, {"explain", "m"}}
	for _, command := range commands {
		for flag, cause := range map[string]string{
			"--namespace=" + env.Namespace:               "no ledger or Lease of userdata-scrubber in namespace " + env.Namespace,
			"--kubeconfig=" + env.TargetProxy.Kubeconfig: "lacks MCM's CRDs",
		} {
			if result := env.Exec(append(command, flag)...); result.Code != 2 || !strings.Contains(result.Stderr, cause) {
				t.Errorf("%v %s: %+v", command, flag, result)
			}
		}
	}
	if result := newReader(env).exec(2, "audit"); !strings.Contains(result.Stderr, "check --namespace") {
		t.Errorf("with no right to Leases: %+v", result)
	}
	stored := &corev1.ConfigMap{ObjectMeta: env.Named(ledger.Name)}
	if err := env.Control.Client.Get(t.Context(), client.ObjectKeyFromObject(stored), stored); !apierrors.IsNotFound(err) {
		t.Fatalf("a refused pause left a ledger: %v", err)
	}

	t.Log("the chart's hooks are exempt, and a ledger makes the place right")
	succeed(env, "resume", "--by=uninstall")
	succeed(env, "pause", "--by=uninstall", "--wait")
	succeed(env, "audit")
	env.Must(env.Control.Client.Delete(t.Context(), stored))

	t.Log("so does a class, as in a hibernated shoot")
	env.Pool(sandbox.PoolSpec{Cloud: env.GCP})
	for _, command := range slices.Backward(commands[:4]) {
		succeed(env, command...)
	}
}

func TestKubectlsHabits(t *testing.T) {
	env := newEnv(t)
	m := gcpMachine(env, "web")
	config, err := clientcmd.LoadFromFile(env.ControlProxy.Kubeconfig)
	env.Must(err)
	seed := config.Contexts[config.CurrentContext].DeepCopy()
	seed.Namespace, config.Contexts["seed"] = env.Namespace, seed
	path := filepath.Join(t.TempDir(), "config")
	env.Must(clientcmd.WriteToFile(*config, path))
	place := []string{"--kubeconfig", path, "--context", "seed"}
	run := func(args ...string) sandboxtest.Result {
		return env.Wait(env.Launch(sandbox.Command{Args: slices.Concat(args[:1], place, args[1:]), NoClusterFlags: true}))
	}

	for _, name := range []string{"machine/" + m.Name, "machine.machine.sapcloud.io/" + m.Name, " Node/" + m.NodeName} {
		if result := run("explain", name, "--target-kubeconfig="+env.TargetProxy.Kubeconfig); result.Code != 0 || !strings.Contains(result.Stdout, env.Namespace+"/"+m.Name) {
			t.Errorf("explain %s: %+v", name, result)
		}
	}
	if result := run("status", "--context=sead"); result.Code != 2 || !strings.Contains(result.Stderr, "sead") {
		t.Errorf("a mistyped context: %+v", result)
	}

	binary, err := sandbox.Binary()
	env.Must(err)
	for line, want := range map[string]string{
		"explain ": m.Name + "\n", "explain machine/": "machine/" + m.Name + "\n", "explain zz": "", "explain " + m.Name + " ": "",
		"resume w": "web\n", "audit --pool ": "web\n", "status -o ": "table\njson\n",
	} {
		words := strings.Split(line, " ")
		command := exec.CommandContext(t.Context(), binary, slices.Concat([]string{"__complete", words[0]}, place, words[1:])...)
		command.Env = env.Environ()
		if out, err := command.Output(); err != nil || string(out) != want+":4\n" {
			t.Errorf("%q completes to %q (%v), want %q", line, out, err, want)
		}
	}
}
