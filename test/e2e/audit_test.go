package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/csv"
	"slices"
	"strings"
	"testing"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/audit/report"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/userdata"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/azuresim"
)

func auditGzip(text string) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.Bytes()
}

func TestAuditFindsWhatEachCloudExposes(t *testing.T) {
	env := newEnv(t)
	gcp := auditMachine(env, sandbox.PoolSpec{Cloud: env.GCP})
	azure := env.Pool(sandbox.PoolSpec{Cloud: env.Azure, Size: 2}).Machines()
	env.Azure.SetUserData(azure[1].Name, azuresim.Slot, azure[1].UserData)
	aws := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 2, UserData: []byte(auditLeakyScript)}).Machines()
	env.Pod(aws[0], "web")
	env.Pod(aws[0], "agent", func(pod *corev1.Pod) { pod.OwnerReferences[0].Kind = "DaemonSet" })
	env.Pod(aws[1], "bare", func(pod *corev1.Pod) { pod.OwnerReferences = nil })
	r := newReader(env)

	got := r.audit(0)
	auditExpect(t, got, gcp, "shell [RerunsAtBoot BootstrapToken] live")
	auditExpect(t, got, azure[0], "shell [] none (CustomDataImmutable)")
	auditExpect(t, got, azure[1], "shell [BootstrapToken] live")
	auditExpect(t, got, aws[0], "shell [PrivateKey CloudCredential] restart")
	auditExpect(t, got, aws[1], "shell [PrivateKey CloudCredential] restart (DrainBlocked)")
	if first := got.Machines[0]; got.Version != 1 || first.Name != gcp.Name || first.Namespace != env.Namespace || first.Pool != "gcp" || first.Provider != "GCP" ||
		first.Node != gcp.NodeName || *first.Size != len(gcp.UserData) || first.Digest != userdata.Digest(gcp.UserData) || first.NodeChecks != report.Passed {
		t.Errorf("the first row is %+v", first)
	}
	if details := auditRow(t, got, aws[0]).Details; !strings.HasSuffix(details[0].Place, "/etc/node.key") {
		t.Errorf("the details are %+v", details)
	}
	if pool := got.Pools[1]; pool.Name != "aws" || pool.Restarts != 2 || *pool.Evictions != 2 {
		t.Errorf("the AWS pool is %+v", pool)
	}
	if pool := got.Pools[2]; pool.Name != "azure" || pool.Unknown != 1 || pool.Clear != 0 {
		t.Errorf("the Azure pool is %+v", pool)
	}

	for output, want := range map[string]string{"table": "2 restarts, which would evict 2 pods", " HTML": "<svg"} {
		if result := r.exec(1, "audit", "-o", output, "--fail-on-findings"); !strings.Contains(result.Stdout, want) || result.Stderr != "" {
			t.Errorf("%s lacks %q: %+v", output, want, result)
		}
	}
	if rows, err := csv.NewReader(strings.NewReader(r.exec(0, "audit", "-o", "csv").Stdout)).ReadAll(); err != nil || len(rows) != 6 {
		t.Errorf("the CSV has the rows %q: %v", rows, err)
	}
}

func TestAuditReadsEachFormatFromTheCloud(t *testing.T) {
	env := newEnv(t)
	cases := []struct{ payload, want string }{
		{"", "empty [] none (AlreadyClean)"},
		{string(auditGzip("#cloud-config\r\nbootcmd: [ls] # gr\xfc\xdf\r\n")), "gzip+cloud-config [RerunsAtBoot] restart"},
		{"Content-Type: multipart/mixed; boundary=B\n\n--B\nContent-Type: text/cloud-boothook\n\nls\n--B--\n", "mime [RerunsAtBoot] restart"},
		{"Content-Type: multipart/mixed; boundary=B\n--B\nContent-Type: text/x-vsmp\nmem_topology=2\n--B", "mime [] none (NeededAtBoot)"},
		{`{"ignition":{},"storage":{"files":[{"path":"/k","contents":{"source":"data:,id%3D` + auditAWSKey + `"}}]}}`, "ignition [CloudCredential] restart"},
		{string(auditGzip("#!/bin/sh" + strings.Repeat("\n", 2*userdata.MaxUnpacked))), "gzip+shell [Unreadable] restart"},
	}
	machines := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: len(cases)}).Machines()
	for i, tc := range cases {
		env.AWS.SetUserData(machines[i].Name, "", []byte(tc.payload))
	}
	got := newReader(env).audit(2)
	for i, tc := range cases {
		auditExpect(t, got, machines[i], tc.want)
	}
}

func TestAuditAsksTheCloudAndNotTheRecord(t *testing.T) {
	env := newEnv(t)
	pool := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Size: 2, Policy: enforce})
	run := env.Run()
	env.WaitForAll(pool, record.Scrubbed, record.Blanked)
	run.Kill()
	r := newReader(env)
	r.audit(0, "--fail-on-findings")

	kept, drifted := pool.Machines()[0], pool.Machines()[1]
	env.GCP.SetUserData(drifted.Name, "startup-script", drifted.UserData)
	got := r.audit(1, "--fail-on-findings")
	auditExpect(t, got, drifted, "shell [RerunsAtBoot BootstrapToken Drift] live")
	if row := auditRow(t, got, kept); len(row.Findings) > 0 || row.State != record.Scrubbed || row.Enforce.Action != report.None {
		t.Errorf("the scrubbed machine is %+v", row)
	}
	explainExpect(r, drifted, `Next: +Nothing, although the VM has changed`)
	explainExpect(r, kept, `Recorded: +Scrubbed/Blanked since`, `Next: +Nothing: Scrubbed/Blanked stands`)
}

func TestAuditChecksTokensOnlyWhereItMay(t *testing.T) {
	for _, verb := range []string{"list", "get"} {
		t.Run(verb, func(t *testing.T) {
			env := newEnv(t)
			machines := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Size: 3}).Machines()
			for i, m := range machines[:2] {
				token := auditToken.FindStringSubmatch(string(m.UserData))
				// The second is another machine's token that has the same ID.
				secret := []string{token[2], "0000000000000000"}[i]
				env.Must(env.Target.Client.Create(t.Context(), &corev1.Secret{
					ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "bootstrap-token-" + token[1]},
					Type:       corev1.SecretTypeBootstrapToken, StringData: map[string]string{"token-id": token[1], "token-secret": secret},
				}))
			}
			r := newReader(env)
			if got := r.audit(0, "--finding=LiveBootstrapToken"); len(got.Machines) > 0 || !strings.Contains(strings.Join(got.Notes, ""), "kube-system") {
				t.Errorf("without the right: %+v", got)
			}
			r.grant(env.Target, "kube-system", rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{verb}})
			if got := r.audit(0, "--finding=LiveBootstrapToken"); len(got.Machines) != 1 || got.Machines[0].Name != machines[0].Name || len(got.Notes) > 0 {
				t.Errorf("with the right: %+v", got)
			}
		})
	}
}

func TestAuditNeverShowsTheUnreadAsClean(t *testing.T) {
	env := newEnv(t)
	gcp := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Size: 4}).Machines()
	denied := auditMachine(env, sandbox.PoolSpec{Cloud: env.AWS})
	keyless := auditMachine(env, sandbox.PoolSpec{Cloud: env.Azure, Credentials: map[string][]byte{"other": []byte("x")}})
	foreign := auditMachine(env, sandbox.PoolSpec{Cloud: env.GCP, Name: "foreign"})
	env.AWS.Deny("ec2:DescribeInstanceAttribute")
	env.Must(sandbox.Update(t.Context(), env.Control.Client, &machinev1.MachineClass{ObjectMeta: env.Named(foreign.Pool.Class)},
		func(class *machinev1.MachineClass) { class.Provider = "\x1b[2J<b>" }))
	env.Must(gcp[1].Update(t.Context(), func(m *machinev1.Machine) { m.Spec.ProviderID += "-gone" }))
	env.Must(gcp[2].Update(t.Context(), func(m *machinev1.Machine) { m.Spec.ProviderID = "" }))
	env.Must(gcp[3].Update(t.Context(), func(m *machinev1.Machine) { m.Annotations[record.Annotation] = `{"version": 99}` }))
	r := newReader(env)

	got := r.audit(2, "--fail-on-findings")
	auditExpect(t, got, gcp[0], "shell [RerunsAtBoot BootstrapToken] live")
	auditExpect(t, got, gcp[3], "shell [RerunsAtBoot BootstrapToken Unreadable] none")
	auditExpect(t, got, denied, "unknown [Unreadable] unknown (Forbidden)")
	auditExpect(t, got, keyless, "unknown [Unreadable] unknown (InvalidCredentials)")
	auditExpect(t, got, foreign, "shell [] none (UnsupportedProvider)")
	for _, m := range gcp[1:3] {
		if row := auditRow(t, got, m); !row.Has(report.Unreadable) || row.Size != nil || row.Enforce.Action != report.UnknownAction {
			t.Errorf("a Machine without its VM is %+v", row)
		}
	}
	if cause := auditRow(t, got, denied).Details[0].What; !strings.Contains(cause, "DescribeInstanceAttribute") {
		t.Errorf("the cause is %q", cause)
	}
	if result := r.exec(2, "audit", "--finding=Drift"); !strings.Contains(result.Stderr, "5 of the machines could not be read") {
		t.Errorf("a filter hides that the audit is incomplete: %+v", result)
	}
	if table := r.exec(2, "audit").Stdout; strings.Contains(table, "\x1b") {
		t.Errorf("the table passes an escape on: %q", table)
	}
	explainExpect(r, denied, `VMReadable +FAIL +Forbidden: .*DescribeInstanceAttribute`)
}

func TestAuditPrintsWhatItHasWhenAClusterRefuses(t *testing.T) {
	env := newEnv(t)
	m := auditMachine(env, sandbox.PoolSpec{Cloud: env.AWS, Size: 2})
	r := newReader(env)
	for _, tc := range []struct {
		proxy    *sandbox.Proxy
		op, want string
		code     int
		checks   report.NodeChecks
	}{
		{r.target, "list nodes", "shell [BootstrapToken] restart", 2, report.Unchecked},
		{r.target, "list pods", "shell [BootstrapToken] restart", 2, report.Passed},
		{r.control, "list machinedeployments", "shell [BootstrapToken] restart", 2, report.Passed},
		{r.control, "list configmaps", "shell [BootstrapToken] restart", 0, report.Passed},
		{r.control, "list machineclasses", "unknown [Unreadable] unknown (InvalidClass)", 2, report.Unchecked},
	} {
		remove := tc.proxy.Gate().Intercept(func(call sim.Call) (fault sim.Fault) {
			if call.Op == tc.op {
				fault.Fail = sim.Deny
			}
			return fault
		})
		got := r.audit(tc.code)
		remove()
		auditExpect(t, got, m, tc.want)
		row := auditRow(t, got, m)
		if counted := row.Enforce.Evictions != nil; row.NodeChecks != tc.checks || counted != (tc.checks == report.Passed && tc.op != "list pods") {
			t.Errorf("without %s: %+v", tc.op, row)
		}
	}
}

func TestAuditNarrows(t *testing.T) {
	env := newEnv(t)
	gcp := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Size: 2})
	env.Pool(sandbox.PoolSpec{Cloud: env.Azure, Size: 1})
	env.Must(gcp.Machines()[1].Update(t.Context(), func(m *machinev1.Machine) { m.Labels["canary"] = "yes" }))
	r := newReader(env)
	for flag, want := range map[string]int{"--pool= GCP": 2, "--pool=" + gcp.Deployment: 2, "--selector=canary=yes": 1, "--selector=canary=no": 0} {
		if got := r.audit(0, flag); len(got.Machines) != want {
			t.Errorf("%s lists %d machines, want %d", flag, len(got.Machines), want)
		}
	}
	if n := len(env.Azure.Gate().Calls()) + auditCalls(r.target.Gate(), "pods"); n > 0 {
		t.Errorf("%d calls for machines that were left out, or for pods with no restart planned", n)
	}
	if got := r.audit(1, "--finding=rerunsatboot, drift", "--fail-on-findings"); len(got.Machines) != 2 {
		t.Errorf("--finding lists %+v", got.Machines)
	}
	r.audit(0, "--finding=PrivateKey", "--fail-on-findings")
	for flag, want := range map[string]string{
		"--pool=gpc": "which has azure, gcp", "--finding=Token": "RerunsAtBoot, BootstrapToken", "--selector=a in": "--selector",
		"--output=yaml": "table, wide, json, csv, html", "--namespace=other": "refuses access",
	} {
		if result := r.exec(2, "audit", flag); !strings.Contains(result.Stderr, want) || result.Stdout != "" {
			t.Errorf("%s: want an error with %q, got %+v", flag, want, result)
		}
	}
}

func TestAuditCoversASeedWithoutATarget(t *testing.T) {
	env := newEnv(t)
	neighbour := sandboxtest.New(t, clusters, sandbox.Options{})
	mine := func(d *machinev1.MachineDeployment) { d.Spec.Template.Labels["seed"] = env.Namespace }
	here := auditMachine(env, sandbox.PoolSpec{Cloud: env.AWS, Edit: mine, Policy: sandbox.Policy{"restart": "never"}})
	there := auditMachine(neighbour, sandbox.PoolSpec{Cloud: env.AWS, Edit: mine})
	r := newReader(env)
	r.grant(env.Control, "",
		rbacv1.PolicyRule{APIGroups: []string{machinev1.GroupName}, Resources: []string{"machines", "machineclasses", "machinedeployments"}, Verbs: []string{"list"}},
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"get"}})

	got := r.audit(0, "--all-namespaces", "--selector=seed="+env.Namespace)
	auditExpect(t, got, here, "shell [BootstrapToken] none (RestartForbidden)")
	auditExpect(t, got, there, "shell [BootstrapToken] restart")
	if row := auditRow(t, got, there); row.Namespace != neighbour.Namespace || row.NodeChecks != report.Unchecked || row.Enforce.Evictions != nil || len(got.Pools) != 2 {
		t.Errorf("got %+v", got)
	}
	if calls := r.target.Gate().Calls(); len(calls) > 0 {
		t.Errorf("the target cluster was asked: %v", calls)
	}
}

func TestAuditSparesTheQuota(t *testing.T) {
	const size = 25
	env := newEnvWith(t, sandbox.Options{NoHeartbeats: true})
	for _, cloud := range env.Clouds() {
		env.Pool(sandbox.PoolSpec{Cloud: cloud, Size: size})
	}
	protected := env.Machines()[slices.IndexFunc(env.Machines(), func(m *sandbox.Machine) bool { return m.Pool.Name == "aws" })]
	env.AWS.Set(protected.Name, func(s *awssim.Settings) { s.StopProtected = true })
	r := newReader(env)
	if got := r.audit(0); len(got.Machines) != 3*size || !strings.Contains(strings.Join(got.Notes, ""), "--thorough") {
		t.Fatalf("%d machines, with the notes %q", len(got.Machines), got.Notes)
	}
	for cloud, most := range map[sim.Cloud]int{env.GCP: 2, env.AWS: size + 3, env.Azure: size} {
		if n := auditCalls(cloud.Gate(), ""); n > most {
			t.Errorf("%d calls to %s, want at most %d", n, cloud.Provider(), most)
		}
	}
	if n := auditCalls(r.target.Gate(), "list pods"); n != 1 {
		t.Errorf("%d lists of pods", n)
	}
	auditExpect(t, r.audit(0, "--thorough", "--pool=aws"), protected, "shell [BootstrapToken] none (StopProtected)")
}
