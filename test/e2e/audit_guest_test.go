package e2e

import (
	"encoding/base64"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/audit/report"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
)

const (
	flatcarImage    = "Flatcar Container Linux by Kinvolk 4230.2.0 (Oklo)"
	unguardedScript = "#!/bin/bash\nsystemctl restart agent\n"
	nodeadmConfig   = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\n"
)

func setOSImage(env *sandboxtest.Env, m *sandbox.Machine, image string) {
	env.T.Helper()
	env.Must(sandbox.UpdateStatus(env.T.Context(), env.Target.Client, env.Node(m), func(node *corev1.Node) { node.Status.NodeInfo.OSImage = image }))
}

func TestIfRiskyRestartsWhatRerunsOnItsImageOrCannotBeJudged(t *testing.T) {
	env := newEnv(t)
	policy := sandbox.Policy{"mode": "enforce", "restart": "if-risky", "min-age": "0s"}
	machines := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 4, Policy: policy, UserData: []byte(unguardedScript)}).Machines()
	gardenLinux, flatcar, unheardOf, damaged := machines[0], machines[1], machines[2], machines[3]
	setOSImage(env, flatcar, flatcarImage)
	setOSImage(env, unheardOf, "Acme Linux 1")
	env.AWS.SetUserData(damaged.Name, "", auditGzip(unguardedScript)[:20])

	got := newReader(env).audit(2)
	auditExpect(t, got, gardenLinux, "shell [] none (RestartForbidden)")
	auditExpect(t, got, flatcar, "shell [RerunsAtBoot] restart")
	auditExpect(t, got, unheardOf, "shell [] restart")
	if pool := got.Pools[0]; pool.Clear != 1 || pool.Unknown != 2 || auditRow(t, got, flatcar).OSImage != flatcarImage {
		t.Errorf("got %+v", got)
	}

	env.Run()
	env.WaitFor(gardenLinux, record.Skipped, record.RestartForbidden)
	for _, m := range machines[1:] {
		env.WaitFor(m, record.Scrubbed, record.Blanked)
	}
	expectBlanked(env, machines[1:]...)
	expectUntouched(env, gardenLinux)
}

func TestUserdataThatTheNodeNeedsAtEachBootIsNeverBlanked(t *testing.T) {
	env := newEnv(t)
	policy := sandbox.Policy{"mode": "enforce", "min-age": "0s"}
	mime := "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=B\n\n--B\nContent-Type: application/node.eks.aws\n\n" + nodeadmConfig + "--B--\n"
	wrapped := base64.StdEncoding.EncodeToString(auditGzip(nodeadmConfig))
	stateless := auditMachine(env, sandbox.PoolSpec{Cloud: env.GCP, Policy: policy})
	setOSImage(env, stateless, "Container-Optimized OS from Google")
	reasons := map[*sandbox.Machine]string{stateless: "forgets its configuration"}
	for name, payload := range map[string]string{"mime": mime, "wrapped": wrapped} {
		reasons[auditMachine(env, sandbox.PoolSpec{Cloud: env.AWS, Name: name, Policy: policy, UserData: []byte(payload)})] = "nodeadm"
	}
	got := newReader(env).audit(0)
	env.Run()
	for m, why := range reasons {
		stored := env.WaitFor(m, record.Skipped, record.NeededAtBoot)
		if foreseen := auditRow(t, got, m).Enforce; foreseen.Outcome != stored.Outcome || !strings.Contains(stored.Message, why) {
			t.Errorf("the audit said %+v, and the controller %+v", foreseen, stored)
		}
		expectUntouched(env, m)
	}
}

func TestAuditCallsNoScriptClearWithoutItsNode(t *testing.T) {
	env := newEnv(t)
	mine := func(d *machinev1.MachineDeployment) { d.Spec.Template.Labels["seed"] = env.Namespace }
	m := auditMachine(env, sandbox.PoolSpec{Cloud: env.AWS, Edit: mine, UserData: []byte(unguardedScript)})
	r := newReader(env)
	r.grant(env.Control, "", rbacv1.PolicyRule{
		APIGroups: []string{machinev1.GroupName}, Resources: []string{"machines", "machineclasses", "machinedeployments"}, Verbs: []string{"list"},
	})
	seed := []string{"--all-namespaces", "--selector=seed=" + env.Namespace}
	got := r.audit(0, seed...)
	if row := auditRow(t, got, m); got.Pools[0].Unknown != 1 || !slices.Equal(row.Caveats, []report.Caveat{report.RerunUnknown}) {
		t.Errorf("got %+v", got)
	}
	if got := r.audit(0, append(seed, "--finding=RerunsAtBoot")...); !strings.Contains(strings.Join(got.Notes, ""), "RerunUnknown, for 1 of") {
		t.Errorf("a filter hides the machine that might match: %+v", got)
	}
}
