package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/status"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// newStatusReader is a user with only the role of the status page, in one namespace or in all.
func newStatusReader(env *sandboxtest.Env, namespace string) reader {
	env.T.Helper()
	manual, err := os.ReadFile("../../docs/status.md")
	env.Must(err)
	var role rbacv1.Role
	env.Must(yaml.UnmarshalStrict(regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(manual)[1], &role))
	r := reader{Env: env}
	r.grant(env.Control, namespace, role.Rules...)
	r.control, err = env.NewProxy(env.Control, env.Control.User(env.Namespace))
	env.Must(err)
	r.target, err = env.NewProxy(env.Target, env.Target.User("nobody"))
	env.Must(err)
	return r
}

func waitForOutput(env *sandboxtest.Env, process *sandbox.Scrubber, patterns ...string) {
	env.T.Helper()
	env.Eventually(func() error {
		reports := strings.Split(process.Stdout(), "--- ")
		for _, pattern := range patterns {
			if latest := reports[len(reports)-1]; !regexp.MustCompile(pattern).MatchString(latest) {
				return fmt.Errorf("nothing matches %q in:\n%s%s", pattern, latest, process.Stderr())
			}
		}
		return nil
	})
}

func TestStatusFollowsARolloutWithNoRightToSecrets(t *testing.T) {
	env := newEnv(t)
	machines := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 3}).Machines()
	live := gcpMachine(env, "web")
	r := newStatusReader(env, env.Namespace)
	r.exec(2, "audit")
	r.exec(2, "status", "-o", "html")
	if out := r.exec(0, "status").Stdout; !strings.Contains(out, "No controller is leading") || !strings.Contains(out, "3 NoRecord") {
		t.Errorf("before any controller:\n%s", out)
	}
	watch := env.Launch(sandbox.Command{Args: []string{"status", "--watch", "--kubeconfig=" + r.control.Kubeconfig}})

	run := env.Run("--leader-elect")
	setPolicy(env, machines[0], enforce)
	expectBlanked(env, live, machines[0])
	env.Pod(machines[1], "slow")
	machines[1].Behave(sandbox.Behavior{StuckPods: true})
	setPolicy(env, machines[1], enforce)
	env.WaitFor(machines[1], record.Restarting, record.Drain)
	setPolicy(env, machines[2], enforce)
	waitForOutput(env, watch, `: 2 of 4 scrubbed, about \w+ of restarts left\n  aws  █{6}░{14}  1 of 3 scrubbed, about \w+ left\n    1 Waiting/`,
		"Restarting "+machines[1].Name+": Drain", "web  █{20}  1 of 1 scrubbed\n")

	succeed(env, "pause", "--wait")
	waitForOutput(env, watch, "Every change is paused by operator", "2 Waiting/Paused")
	run.Signal(syscall.SIGTERM)
	env.Wait(run)
	waitForOutput(env, watch, "No controller is leading")

	cloudCalls := func() int { return len(env.AWS.Gate().Calls()) + len(env.GCP.Gate().Calls()) }
	before := cloudCalls()
	var got status.Report
	env.Must(json.Unmarshal([]byte(r.exec(0, "status", "-o", "JSON").Stdout), &got))
	if n := got.Namespaces[0]; n.Name != env.Namespace || n.Scrubbed != 2 || n.Pools[0].Others["Waiting/Paused"] != 2 || n.Pauses[ledger.Operator].IsZero() {
		t.Errorf("got %+v", got)
	}
	if cloudCalls() != before {
		t.Error("status called a cloud")
	}

	r.control.SetAway(true)
	waitForOutput(env, watch, "out of date")
	watch.Signal(syscall.SIGINT)
	if result := env.Wait(watch); result.Code != 0 || result.Stderr != "" {
		t.Errorf("the watch ended with %d and %s", result.Code, result.Stderr)
	}
}

func TestStatusOfASeedTakesAFewListsAndSurvivesASpoiledLedger(t *testing.T) {
	env := newEnv(t)
	other := sandboxtest.New(t, clusters, sandbox.Options{})
	gcpMachine(env, "web")
	gcpMachine(other, "batch")
	succeed(env, "pause")
	env.Must(other.Control.Client.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: other.Named(ledger.Name), Data: map[string]string{ledger.Key: "{"}}))
	r := newStatusReader(env, "")

	var got status.Report
	env.Must(json.Unmarshal([]byte(r.exec(2, "status", "-A", "-o", "json").Stdout), &got))
	for name, pauses := range map[string]int{env.Namespace: 1, other.Namespace: 0} {
		if !slices.ContainsFunc(got.Namespaces, func(n status.Namespace) bool { return n.Name == name && n.Machines == 1 && len(n.Pauses) == pauses }) {
			t.Errorf("%s is not as expected in %+v", name, got)
		}
	}
	if !strings.Contains(fmt.Sprint(got.Errors), other.Namespace) {
		t.Errorf("the spoiled ledger is not among %q", got.Errors)
	}
	expectNoCalls(env, "request but a list", sandboxtest.Calls(r.control.Gate(), func(call sim.Call) bool { return !strings.HasPrefix(call.Op, "list ") }))
	if lists := sandboxtest.Calls(r.control.Gate(), func(call sim.Call) bool { return call.Op == "list configmaps" || call.Op == "list leases" }); len(lists) != 2 {
		t.Errorf("the ledgers and Leases took %d lists", len(lists))
	}
}
