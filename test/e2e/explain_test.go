package e2e

import (
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

// explainExpect takes flags, which begin with a dash, and patterns that must each begin a line.
func explainExpect(r reader, m *sandbox.Machine, flagsAndLines ...string) string {
	r.T.Helper()
	args, lines := []string{m.Name}, []string{}
	for _, text := range flagsAndLines {
		if strings.HasPrefix(text, "-") {
			args = append(args, text)
		} else {
			lines = append(lines, text)
		}
	}
	out := r.exec(0, "explain", args...).Stdout
	for _, line := range lines {
		if !regexp.MustCompile("(?m)^" + line).MatchString(out) {
			r.T.Errorf("no line matches %q in:\n%s", line, out)
		}
	}
	return out
}

func TestExplainNamesWhoShouldActOnAStuckNode(t *testing.T) {
	env := newEnv(t)
	held := func(name string, step sandbox.Step) *sandbox.Machine {
		return auditMachine(env, sandbox.PoolSpec{Cloud: env.GCP, Name: name, Policy: enforce, Behavior: sandbox.Behavior{Hold: []sandbox.Step{step}}})
	}
	r := newReader(env)
	explainExpect(r, held("ccm", sandbox.Initialize),
		`NoStartupTaint +FAIL .*uninitialized.*cloud-controller-manager.*runs.*permission.*cloud-provider mode`, `Next: +Waiting/.*cloud-controller-manager`)
	explainExpect(r, held("agent", sandbox.ApplyConfig),
		`Passed: +9 of 10 checks`, `AgentAnnotation +FAIL .*gardener-node-agent`, `Next: +Waiting/AgentAnnotationMissing`, `When: +As soon as`)
	explainExpect(r, held("absent", sandbox.Register), `NodeExists +FAIL`, `Unknown: .*NodeReady`, `Next: +Waiting/NodeMissing`)

	cni := held("cni", sandbox.BecomeReady)
	env.Must(sandbox.UpdateStatus(t.Context(), env.Target.Client, env.Node(cni), func(node *corev1.Node) {
		node.Status.Conditions = []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionFalse}, {Type: corev1.NodeNetworkUnavailable, Status: corev1.ConditionTrue},
		}
	}))
	explainExpect(r, cni, `NodeReady +FAIL .*NetworkUnavailable.*CNI`)

	csi := auditMachine(env, sandbox.PoolSpec{Cloud: env.GCP, Name: "csi"})
	env.Must(csi.UpdateNode(t.Context(), func(node *corev1.Node) {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: "ebs.csi.aws.com/agent-not-ready", Effect: corev1.TaintEffectNoExecute})
	}))
	explainExpect(r, csi, `NoStartupTaint +FAIL .*CSI driver's node pod`, `Next: +Nothing: the machine has not opted in`, `If enforced: +live \(StartupTaint\)`)
}

func TestExplainSaysWhereEachSettingCameFrom(t *testing.T) {
	env := newEnv(t)
	m := auditMachine(env, sandbox.PoolSpec{
		Cloud:       env.GCP,
		ClassPolicy: sandbox.Policy{"mode": "disabled", "restart": "never"},
		Policy:      sandbox.Policy{"mode": "enforce", "replacement": "# " + sandbox.UserDataMarker},
	})
	r := newReader(env)
	explainExpect(r, m, `Next: +The userdata would be overwritten`, `When: +Once the node has been bootstrapped`)
	explainExpect(r, m, "--dry-run", `Next: +WouldScrub/Live`)

	setPolicy(env, m, sandbox.Policy{"mode": " Dry-Run"})
	explainExpect(r, m, "--default=guest-copies=wipe",
		`mode +dry-run +Machine, overriding MachineClass and pool$`,
		`replacement +24 bytes, sha256:\w+ +pool \(MachineDeployment `+m.Pool.Deployment,
		`restart +never +MachineClass `+m.Pool.Class,
		`restart-window +always +built-in default`,
		`guest-copies +wipe +--default`,
		`Warning: +Gardener .* would drop the setting of restart\.`)

	setPolicy(env, m, sandbox.Policy{"restart": "allow", "restart-window": "nights"})
	out := explainExpect(r, m, `restart +allow +Machine`, `restart-window +invalid`, `PolicyValid +FAIL`, `Next: +Failed/InvalidPolicy`)
	if strings.Contains(out, "Warning") {
		t.Errorf("a class's value that is overridden needs no warning:\n%s", out)
	}
}

func TestExplainAgreesWithTheControllerOnARestart(t *testing.T) {
	env := newEnv(t)
	opens := time.Now().UTC().Add(3 * time.Hour).Truncate(time.Hour)
	window := opens.Format("15:04") + "-" + opens.Add(30*time.Minute).Format("15:04")
	machines := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 2, Policy: sandbox.Policy{"mode": "enforce", "restart-window": window}}).Machines()
	waiting, protected := machines[0], machines[1]
	env.AWS.Set(protected.Name, func(s *awssim.Settings) { s.StopProtected = true })
	env.Pod(waiting, "bare", func(pod *corev1.Pod) { pod.OwnerReferences = nil })
	r := newReader(env)

	before := explainExpect(r, waiting, `\ANext: .*\nWhen: .*\nEvicts: .*\n\nInWindow +FAIL`, `InWindow +FAIL`, `DrainCanFinish +FAIL .*/bare`, `When: .*`+opens.Format(time.RFC3339), `Evicts: +1 `) +
		explainExpect(r, protected, `NotStopProtected +FAIL`)
	run := env.Run()
	for _, got := range []*record.Record{env.WaitFor(waiting, record.Waiting, record.OutsideWindow), env.WaitFor(protected, record.Skipped, record.StopProtected)} {
		if !regexp.MustCompile(`Next: +\w+/` + string(got.Reason) + `\. ` + regexp.QuoteMeta(got.Message)).MatchString(before) {
			t.Errorf("the controller recorded %+v, after explain said:\n%s", got.Outcome, before)
		}
	}
	run.Kill()
	if result := env.Exec("pause"); result.Code != 0 {
		t.Fatalf("pause: %+v", result)
	}
	explainExpect(r, waiting, `NotPaused +FAIL`, `Next: +Waiting/Paused`)
}

func TestExplainFindsAMachineByItsNodeOrSaysThatThereIsNone(t *testing.T) {
	env := newEnv(t)
	m := auditMachine(env, sandbox.PoolSpec{Cloud: env.AWS})
	r := newReader(env)
	if out := r.exec(0, "explain", " "+strings.ToUpper(m.NodeName)).Stdout; !strings.Contains(out, env.Namespace+"/"+m.Name) {
		t.Error(out)
	}
	if result := r.exec(2, "explain", "nobody"); !strings.Contains(result.Stderr, `no Machine "nobody" in namespace `+env.Namespace) {
		t.Errorf("got %+v", result)
	}
}
