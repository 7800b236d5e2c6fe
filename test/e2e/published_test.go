package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/audit/report"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// waitForLedger returns the ConfigMap's entry, once it has the text.
func waitForLedger(env *sandboxtest.Env, text string) string {
	env.T.Helper()
	stored := &corev1.ConfigMap{ObjectMeta: env.Named(ledger.Name)}
	env.Eventually(func() error {
		if err := env.Control.Client.Get(env.T.Context(), client.ObjectKeyFromObject(stored), stored); err != nil || strings.Contains(stored.Data[ledger.Key], text) {
			return err
		}
		return fmt.Errorf("the ledger lacks %q: %s", text, stored.Data)
	})
	return stored.Data[ledger.Key]
}

func TestReportsUseTheControllersSettings(t *testing.T) {
	env := newEnv(t)
	other := sandboxtest.New(t, clusters, sandbox.Options{})
	queued := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 2}).Machines()[0]
	replaced := auditMachine(env, sandbox.PoolSpec{Cloud: env.GCP})
	tainted := auditMachine(env, sandbox.PoolSpec{Cloud: env.GCP, Name: "tainted", Taints: []corev1.Taint{{Key: "example.com/booting", Effect: corev1.TaintEffectNoSchedule}}})
	elsewhere := auditMachine(other, sandbox.PoolSpec{Cloud: other.GCP, Name: "elsewhere"})
	setPolicy(env, queued, sandbox.Policy{"replacement": "#!/bin/sh\n"})
	replacement := "# " + sandbox.UserDataMarker + strings.Repeat("\n# filler", 10_000)
	r := newReader(env)
	explainExpect(r, queued, `Next: +Nothing: the machine has not opted in`, `Flags: +only those given here`)

	run := env.Run("--default=mode=enforce", "--default=replacement="+replacement, "--max-concurrent-restarts=0", "--startup-taint=example.com/*")
	env.WaitFor(queued, record.Waiting, record.RestartLimit)
	env.WaitFor(replaced, record.Scrubbed, record.Replaced)
	if stored := waitForLedger(env, "replacementDigest"); len(stored) > 2000 || strings.Contains(stored, sandbox.UserDataMarker) {
		t.Errorf("the ledger has the replacement, or %d bytes", len(stored))
	}
	run.Kill()

	explainExpect(r, queued, `\ANext: +Waiting/RestartLimit`, `mode +enforce +--default`, `Flags: +those that the controller has published`)
	explainExpect(r, queued, "--max-concurrent-restarts=1", `Next: +The node would be drained`)
	explainExpect(r, queued, "--default=restart=never", `mode +enforce`, `Next: +Skipped/RestartForbidden`)
	explainExpect(r, tainted, `Next: +Waiting/StartupTaint`)
	explainExpect(r, tainted, "--startup-taint=", `Next: +The userdata would be overwritten`)
	explainExpect(r, replaced, `Next: +Nothing: Scrubbed/Replaced stands`, fmt.Sprintf(`replacement +%d bytes`, len(replacement)))
	explainExpect(r, replaced, "--default=replacement=", `Next: +The userdata would be overwritten`)
	if row := auditRow(t, r.audit(0), replaced); row.Enforce.Action != report.None {
		t.Errorf("the VM holds the controller's replacement, but the audit says %+v", row)
	}

	// The shared cluster has other tests' machines, which this Env's clouds do not know.
	env.Must(elsewhere.Update(t.Context(), labelMachine(env.Namespace)))
	env.Must(replaced.Update(t.Context(), labelMachine(env.Namespace)))
	var seed report.Report
	env.Must(json.Unmarshal([]byte(env.Exec("audit", "-A", "-o", "json", "-l", "test="+env.Namespace).Stdout), &seed))
	if here, there := auditRow(t, seed, replaced).Mode, auditRow(t, seed, elsewhere).Mode; here != "enforce" || there != "disabled" {
		t.Errorf("audit -A gives the modes %s and %s", here, there)
	}
}

func TestSettingsArePublishedOnlyOnAChange(t *testing.T) {
	env := newEnv(t)
	run := env.Run("--default=restart=never")
	waitForLedger(env, "never")
	run.Kill()

	since := time.Now()
	run = env.Run("--default=restart=never")
	expectBlanked(env, gcpMachine(env, "witness"))
	time.Sleep(quietTime)
	expectNoCalls(env, "request for the same settings", sandboxtest.Calls(env.ControlProxy.Gate(), func(call sim.Call) bool {
		return call.At.After(since) && (call.Op == "get configmaps" || call.Write && strings.HasSuffix(call.Op, " configmaps"))
	}))

	t.Log("an earlier release writes the ledger without them")
	env.Must(sandbox.Update(t.Context(), env.Control.Client, &corev1.ConfigMap{ObjectMeta: env.Named(ledger.Name)}, func(c *corev1.ConfigMap) {
		c.Data = map[string]string{ledger.Key: `{"version":1,"pauses":{"operator":"2027-01-04T12:00:00Z"}}`}
	}))
	if stored := waitForLedger(env, "never"); !strings.Contains(stored, "operator") {
		t.Errorf("the pause was lost: %s", stored)
	}
	run.Kill()
	env.Run("--default=restart=if-risky")
	waitForLedger(env, "if-risky")
}

func labelMachine(value string) func(*machinev1.Machine) {
	return func(m *machinev1.Machine) { m.Labels["test"] = value }
}
