package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

func waitForLog(env *sandboxtest.Env, run *sandbox.Scrubber, text string) {
	env.T.Helper()
	env.Eventually(func() error {
		if !strings.Contains(strings.ToLower(run.Stderr()), text) {
			return fmt.Errorf("the log does not say %q", text)
		}
		return nil
	})
}

func TestStartUpErrorIsOneLineThatNamesTheCause(t *testing.T) {
	env := newEnv(t)
	away, err := env.NewProxy(env.Control, env.Control.Config)
	env.Must(err)
	away.SetAway(true)
	nobody, err := env.Control.WriteKubeconfig(env.Control.User("nobody"))
	env.Must(err)
	garbled := filepath.Join(t.TempDir(), "garbled")
	env.Must(os.WriteFile(garbled, []byte("clusters: [\n"), 0o600))

	for _, c := range []struct{ name, flag, cause string }{
		{"unknown flag", "--setle=1s", "--setle"},
		{"not a duration", "--settle=soon", "--settle"},
		{"negative limit", "--max-concurrent-restarts=-1", "--max-concurrent-restarts"},
		{"unknown default", "--default=mode=enfroce", "enfroce"},
		{"missing kubeconfig", "--control-kubeconfig=" + garbled + "-not", "garbled-not"},
		{"garbled kubeconfig", "--target-kubeconfig=" + garbled, "--target-kubeconfig"},
		{"unreachable control cluster", "--control-kubeconfig=" + away.Kubeconfig, "control cluster"},
		{"no CRDs", "--control-kubeconfig=" + env.TargetProxy.Kubeconfig, "CRD"},
		{"no rights", "--control-kubeconfig=" + nobody, "forbidden"},
	} {
		result := env.Exec("run", c.flag)
		if output := result.Stdout + result.Stderr; result.Code == 0 || strings.Count(output, "\n") != 1 || !strings.Contains(result.Stderr, c.cause) {
			t.Errorf("%s: want a failure with one line that has %q, got status %d and:\n%s", c.name, c.cause, result.Code, output)
		}
	}
}

func TestUnreachableTargetClusterIsLoggedAndTriedAgain(t *testing.T) {
	env := newEnv(t)
	m := gcpMachine(env, "web")
	env.TargetProxy.SetAway(true)
	run := env.Run()

	waitForLog(env, run, strings.TrimPrefix(env.TargetProxy.Config.Host, "https://"))
	waitForPage(env, run.ProbeURL+"/healthz")
	expectUntouched(env, m)

	env.TargetProxy.SetAway(false)
	expectBlanked(env, m)
}

func TestOnlyTheLeaderWorksAndAnotherTakesOver(t *testing.T) {
	env := newEnv(t)
	const shortLease = "--leader-elect-lease-duration=12s"
	first := env.Run("--leader-elect", shortLease)
	expectBlanked(env, gcpMachine(env, "first"))

	own, err := env.NewProxy(env.Control, env.Control.Config)
	env.Must(err)
	second := env.Run("--leader-elect", shortLease, "--control-kubeconfig="+own.Kubeconfig)
	waitForCall(env, own.Gate(), "get leases", "userdata-scrubber")
	waitForPage(env, second.ProbeURL+"/readyz")
	expectBlanked(env, gcpMachine(env, "second"))
	expectNoCalls(env, "write by the follower", sandboxtest.Calls(own.Gate(), func(call sim.Call) bool { return call.Write && call.Op != "update leases" }))
	if page := waitForPage(env, second.MetricsURL); strings.Contains(page, "userdata_scrubber_machines{") {
		t.Error("the follower reports the gauges too, which doubles their sums")
	}

	first.Kill()
	expectBlanked(env, gcpMachine(env, "third"))
	if writes := sandboxtest.Writes(env.GCP.Gate()); len(writes) != 3 {
		t.Errorf("three machines got %d writes", len(writes))
	}
}

func TestProbesAnswerAndSIGTERMEndsCleanly(t *testing.T) {
	env := newEnv(t)
	run := env.Run("--leader-elect")
	expectBlanked(env, gcpMachine(env, "web"))
	waitForPage(env, run.ProbeURL+"/healthz")
	waitForPage(env, run.ProbeURL+"/readyz")

	run.Signal(syscall.SIGTERM)
	if result := env.Wait(run); result.Code != 0 {
		t.Errorf("the exit status is %d", result.Code)
	}
}

func TestSIGTERMStartsAStoppedVMFirst(t *testing.T) {
	env := newEnv(t)
	m := awsMachine(env)
	env.AWS.Set(m.Name, func(s *awssim.Settings) { s.StuckStopping = true })
	run := env.Run()
	waitForPower := func(want cloud.Power) {
		t.Helper()
		env.Eventually(func() error {
			if got := m.VM().Power; got != want {
				return fmt.Errorf("the VM is %s, want %s", got, want)
			}
			return nil
		})
	}
	waitForPower(cloud.Stopping)

	run.Signal(syscall.SIGTERM)
	env.Consistently(quietTime, func() error {
		if run.Exited() {
			return fmt.Errorf("the controller ended with %s still stopping", m.Name)
		}
		return nil
	})
	env.AWS.Set(m.Name, func(s *awssim.Settings) { s.StuckStopping = false })
	if result := env.Wait(run); result.Code != 0 {
		t.Errorf("the exit status is %d", result.Code)
	}
	waitForPower(cloud.Running)

	env.Run()
	expectBlanked(env, m)
}

func TestMetricsCountMachinesAndCalls(t *testing.T) {
	env := newEnv(t)
	done := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Name: "done", Size: 2, Policy: enforce})
	late := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Name: "late", Size: 1, Policy: enforce, Behavior: sandbox.Behavior{Hold: []sandbox.Step{sandbox.ApplyConfig}}})
	run := env.Run()
	expectBlanked(env, done.Machines()...)

	const waiting = `userdata_scrubber_machines{pool="late",reason="AgentAnnotationMissing",state="Waiting"} 1`
	page := waitForPage(env, run.MetricsURL, waiting,
		`userdata_scrubber_machines{pool="done",reason="Blanked",state="Scrubbed"} 2`,
		`userdata_scrubber_scrub_delay_seconds_count{provider="GCP"} 2`,
		`userdata_scrubber_cloud_calls_total{operation="instances.setMetadata",provider="GCP",result="Success"} 2`,
		"userdata_scrubber_oldest_stopped_vm_seconds 0", "userdata_scrubber_restarts_under_way 0", "userdata_scrubber_paused 0",
	)
	if strings.Contains(page, done.Machines()[0].Name) {
		t.Error("a metric has a label for each machine")
	}

	late.Behave(sandbox.Behavior{})
	page = waitForPage(env, run.MetricsURL, `userdata_scrubber_machines{pool="late",reason="Blanked",state="Scrubbed"} 1`)
	if strings.Contains(page, waiting) {
		t.Error("the gauge of a state that the machine has left went stale")
	}
}

func TestHelpVersionAndCompletionNeedNoCluster(t *testing.T) {
	env := newEnv(t)
	binary, err := sandbox.Binary()
	env.Must(err)
	for line, want := range map[string]string{
		"--version":                   "userdata-scrubber version ",
		"run --help":                  "Examples:",
		"status --help":               "Examples:",
		"audit --help":                "Examples:",
		"explain --help":              "Examples:",
		"pause --help":                "Examples:",
		"resume --help":               "Examples:",
		"completion bash":             "__start_userdata-scrubber",
		"__complete audit --finding=": "RerunsAtBoot\n",
	} {
		command := exec.CommandContext(t.Context(), binary, strings.Fields(line)...)
		command.Env = env.Environ()
		if out, err := command.Output(); err != nil || !strings.Contains(string(out), want) {
			t.Errorf("%s: want %q, got %v and:\n%s", line, want, err, out)
		}
	}
}
