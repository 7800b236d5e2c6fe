// Package workloads tests that a restart takes no workload down. Kubernetes' own
// controllers and scheduler run the pods, and the built binary restarts their nodes.
package workloads

import (
	"log"
	"os"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
)

var clusters *sandbox.Clusters

func TestMain(m *testing.M) {
	// The API server takes most of these tests' time. It inherits this, and needs less of it.
	if err := os.Setenv("GOGC", "300"); err != nil {
		log.Fatal(err)
	}
	options := sandbox.ClusterOptions{Single: true, Controllers: true, Scheduler: true, APIServerFlags: []string{"--enable-priority-and-fairness=false"}}
	os.Exit(sandboxtest.Main(m, options, &clusters))
}
