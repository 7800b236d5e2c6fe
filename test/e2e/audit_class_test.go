package e2e

import (
	"bytes"
	"encoding/csv"
	"slices"
	"strings"
	"testing"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/audit/report"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/azuresim"
)

// openStackMachine is one whose provider has no driver.
func openStackMachine(env *sandboxtest.Env, pool, userData string) *sandbox.Machine {
	env.T.Helper()
	m := auditMachine(env, sandbox.PoolSpec{Cloud: env.GCP, Name: pool, UserData: []byte(userData)})
	env.Must(sandbox.Update(env.T.Context(), env.Control.Client, &machinev1.MachineClass{ObjectMeta: env.Named(m.Pool.Class)},
		func(class *machinev1.MachineClass) { class.Provider = "OpenStack" }))
	return m
}

func TestAuditFindsAKeyInAnAzureClass(t *testing.T) {
	env := newEnv(t)
	m := auditMachine(env, sandbox.PoolSpec{Cloud: env.Azure, UserData: []byte(auditLeakyScript)})
	r := newReader(env)
	got := r.audit(1, "--finding=CloudCredential", "--fail-on-findings")
	auditExpect(t, got, m, "shell [PrivateKey CloudCredential] none (CustomDataImmutable)")
	if row := auditRow(t, got, m); row.Source != report.FromClass || row.Outdated != nil {
		t.Errorf("got %+v", row)
	}
	for _, output := range report.Outputs {
		text := strings.Join(strings.Fields(r.exec(0, "audit", "-o", string(output)).Stdout), " ")
		if !strings.Contains(text, "the findings come from the class") || !strings.Contains(text, "copy may be older") {
			t.Errorf("%s does not say where the findings come from: %s", output, text)
		}
	}
}

func TestAuditReadsTheClassOfAProviderWithoutADriver(t *testing.T) {
	env := newEnv(t)
	harmless, flatcar := openStackMachine(env, "harmless", unguardedScript), openStackMachine(env, "flatcar", unguardedScript)
	setOSImage(env, flatcar, flatcarImage)
	r := newReader(env)
	got := r.audit(0)
	auditExpect(t, got, harmless, "shell [] none (UnsupportedProvider)")
	auditExpect(t, got, flatcar, "shell [RerunsAtBoot] none (UnsupportedProvider)")
	if pool := got.Pools[1]; pool.Unknown != 1 || len(got.Errors) > 0 || auditCalls(env.GCP.Gate(), "") > 0 {
		t.Errorf("got %+v", got)
	}
	explainExpect(r, flatcar, `RerunsAtBoot +script without a run-once guard \(the class's Secret\)`, `.*may be older`)

	env.Must(env.Control.Client.Delete(t.Context(), &corev1.Secret{ObjectMeta: env.Named(harmless.Pool.UserDataSecret)}))
	auditExpect(t, r.audit(2), harmless, "unknown [Unreadable] none (UnsupportedProvider)")
}

func TestAuditFailsOnlyOnTheFindingsAndProvidersAskedFor(t *testing.T) {
	env := newEnv(t)
	auditMachine(env, sandbox.PoolSpec{Cloud: env.AWS})
	leaky := openStackMachine(env, "leaky", auditLeakyScript)
	r := newReader(env)
	r.audit(1, "--provider=aws", "--fail-on-findings")
	r.audit(0, "--provider=aws", "--fail-on=privatekey, CloudCredential")
	r.audit(0, "--provider=GCP", "--fail-on-findings")
	if got := r.audit(1, "--provider=azure, openstack", "--fail-on=Drift", "--fail-on=PrivateKey"); len(got.Machines) != 1 || got.Machines[0].Name != leaky.Name {
		t.Errorf("got %+v", got.Machines)
	}
	for flag, want := range map[string]string{"--provider=asw": "AWS, Azure, GCP, OpenStack", "--fail-on=Key": "PrivateKey", "--fail-on=": "names no finding"} {
		if result := r.exec(2, "audit", flag); !strings.Contains(result.Stderr, want) || result.Stdout != "" {
			t.Errorf("%s: want an error with %q, got %+v", flag, want, result)
		}
	}
}

func TestAuditListsOutdatedScriptsFirst(t *testing.T) {
	env := newEnv(t)
	machines := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Size: 3}).Machines()
	slices.SortFunc(machines, func(a, b *sandbox.Machine) int { return strings.Compare(a.Name, b.Name) })
	old := machines[2]
	env.GCP.SetUserData(old.Name, "startup-script", bytes.ReplaceAll(old.UserData, []byte("daemon-reload"), []byte("daemon-reexec")))
	r := newReader(env)
	got := r.audit(0)
	if got.Machines[0].Name != old.Name || !*got.Machines[0].Outdated || *got.Machines[1].Outdated || got.Pools[0].OutdatedReruns != 1 {
		t.Errorf("got %+v", got)
	}
	rows, err := csv.NewReader(strings.NewReader(r.exec(0, "audit", "-o", "csv").Stdout)).ReadAll()
	env.Must(err)
	for column, want := range map[string]string{
		"providerID": env.Object(old).Spec.ProviderID, "osImage": env.Node(old).Status.NodeInfo.OSImage, "source": "vm", "outdated": "true",
	} {
		if cell := rows[1][slices.Index(rows[0], column)]; cell != want {
			t.Errorf("%s is %q, want %q", column, cell, want)
		}
	}
	if age, want := got.Machines[0].AgeSeconds, int(got.Time.Sub(env.Object(old).CreationTimestamp.Time).Seconds()); age != want {
		t.Errorf("the age is %d, want %d", age, want)
	}
}

func TestAuditPromisesNothingThatTheRecordRulesOut(t *testing.T) {
	env := newEnv(t)
	agentless := auditMachine(env, sandbox.PoolSpec{Cloud: env.Azure, Policy: sandbox.Policy{"mode": "enforce", "guest-copies": "wipe"}})
	protected := auditMachine(env, sandbox.PoolSpec{Cloud: env.AWS, Policy: sandbox.Policy{"mode": "dry-run"}})
	env.Azure.Change(agentless.Name, func(s *azuresim.Settings) { s.Agent = azuresim.AgentAbsent })
	env.AWS.Set(protected.Name, func(s *awssim.Settings) { s.StopProtected = true })
	run := env.Run()
	env.WaitFor(agentless, record.Skipped, record.NoGuestAgent)
	env.WaitFor(protected, record.Skipped, record.StopProtected)
	run.Kill()
	r := newReader(env)
	got := r.audit(0)
	auditExpect(t, got, agentless, "shell [] none (NoGuestAgent)")
	auditExpect(t, got, protected, "shell [BootstrapToken] none (StopProtected)")

	env.AWS.Set(protected.Name, func(s *awssim.Settings) { s.StopProtected = false })
	if enforce := auditRow(t, r.audit(0, "--thorough"), protected).Enforce; enforce.Action != report.Restart {
		t.Errorf("a thorough audit trusts the record: %+v", enforce)
	}
}
