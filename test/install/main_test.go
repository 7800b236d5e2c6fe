// Package install tests the controller's chart with Helm on real API servers, and the release's packages.
package install

import (
	"os"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/test/install/deploytest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
)

const (
	chart   = "charts/userdata-scrubber"
	release = "userdata-scrubber"
	// The hooks' Jobs.
	pauseHook, resumeHook = "userdata-scrubber-pause", "userdata-scrubber-resume"
	// quick only shortens the controller's waits.
	quick = "--set=extraArgs={--settle=0,--restart-poll-interval=100ms,--cloud-qps=0}"
)

var (
	clusters *sandbox.Clusters
	enforce  = sandbox.Policy{"mode": "enforce"}
)

func TestMain(m *testing.M) {
	os.Exit(sandboxtest.Main(m, sandbox.ClusterOptions{}, &clusters))
}

func newEnv(t *testing.T, on *sandbox.Clusters) *sandboxtest.Env {
	t.Helper()
	t.Parallel()
	return sandboxtest.New(t, on, sandbox.Options{})
}

// install installs or upgrades the chart in the Env's namespace, under the restricted Pod Security level.
func install(env *sandboxtest.Env, flags ...string) {
	env.T.Helper()
	deploytest.Restrict(env, env.Namespace)
	helm := deploytest.StartHelm(env, env.Control, append([]string{"upgrade", "--install", release, deploytest.Path(env, chart), quick}, flags...)...)
	deploytest.StartHook(env, helm, resumeHook).Finish()
	deploytest.Succeed(env, helm)
}
