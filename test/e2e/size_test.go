package e2e

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

// MCM copies the pool's annotations to each Machine and each Node, so filling the caches is what could take the memory.
// To scrub them all takes minutes under the race detector; `make bench` does that with --replacement-kib.
func TestLargeReplacementTakesLittleMemory(t *testing.T) {
	// What Go's runtime ever took from the system. Unlike the RSS it leaves out the race detector, and the program's text.
	const limit = 80 << 20
	env := newEnvWith(t, sandbox.Options{NoHeartbeats: true})
	replacement := "#!/bin/sh\n#" + strings.Repeat("x", 250<<10)
	pool, err := env.AddPool(t.Context(), sandbox.PoolSpec{Cloud: env.GCP, Size: 80, Policy: sandbox.Policy{"replacement": replacement}})
	env.Must(err)
	m := pool.Machines()[0]
	env.Must(m.Update(t.Context(), func(object *machinev1.Machine) { enforce.Apply(&object.ObjectMeta) }))
	run := env.Run()
	waitForEvent(env, m, string(record.Replaced))

	page := waitForPage(env, run.MetricsURL, "go_memstats_sys_bytes")
	took, err := strconv.ParseFloat(regexp.MustCompile(`(?m)^go_memstats_sys_bytes (.+)$`).FindStringSubmatch(page)[1], 64)
	env.Must(err)
	if t.Logf("the runtime took %.0f MiB", took/(1<<20)); took > limit {
		t.Errorf("want at most %d MiB", limit>>20)
	}
}
