package e2e

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

// MCM copies the pool's annotations to each Machine and each Node, and a cloud's list holds each VM's userdata.
func TestLargeReplacementTakesLittleMemory(t *testing.T) {
	// What Go's runtime ever took from the system. Unlike the RSS it leaves out the race detector, and the program's text.
	const limit = 80 << 20
	env := newEnvWith(t, sandbox.Options{NoHeartbeats: true})
	replacement := "#!/bin/sh\n#" + strings.Repeat("x", 250<<10)
	pool, err := env.AddPool(t.Context(), sandbox.PoolSpec{Cloud: env.GCP, Size: 210, Policy: sandbox.Policy{"mode": "enforce", "replacement": replacement}})
	env.Must(err)
	run := env.Run()
	env.WaitForAll(pool, record.Scrubbed, record.Replaced)

	page := waitForPage(env, run.MetricsURL, "go_memstats_sys_bytes")
	took, err := strconv.ParseFloat(regexp.MustCompile(`(?m)^go_memstats_sys_bytes (.+)$`).FindStringSubmatch(page)[1], 64)
	env.Must(err)
	if t.Logf("the runtime took %.0f MiB", took/(1<<20)); took > limit {
		t.Errorf("want at most %d MiB", limit>>20)
	}
}
