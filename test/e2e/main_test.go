// Package e2e tests the built binary in the sandbox. All tests share one pair of
// API servers, and each has its own namespace, clouds, nodes and processes.
package e2e

import (
	"os"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
)

var clusters *sandbox.Clusters

var enforce = sandbox.Policy{"mode": "enforce"}

func TestMain(m *testing.M) {
	os.Exit(sandboxtest.Main(m, sandbox.ClusterOptions{}, &clusters))
}

// newEnv makes the test parallel, and gives it an empty Env on the two shared clusters.
func newEnv(t *testing.T) *sandboxtest.Env {
	t.Helper()
	return newEnvWith(t, sandbox.Options{})
}

func newEnvWith(t *testing.T, options sandbox.Options) *sandboxtest.Env {
	t.Helper()
	t.Parallel()
	return sandboxtest.New(t, clusters, options)
}
