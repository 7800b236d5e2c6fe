package main

import (
	"context"
	"fmt"
	"regexp"
	"strconv"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// choiceRestarts is how many restarts the scenario choice watches.
const choiceRestarts = 20

var admissionBucket = regexp.MustCompile(`(?m)^controller_runtime_reconcile_time_seconds_bucket\{controller="userdata-scrubber-admission",le="(.+)"\} (\d+)$`)

// addPods puts Pods on every node, and returns how many. They are a DaemonSet's, so that no drain waits for them.
func (w *world) addPods(ctx context.Context) (int, error) {
	perNode := min(20, (w.pods+w.pool.Size-1)/w.pool.Size)
	if w.hasPods {
		return perNode * w.pool.Size, nil
	}
	w.hasPods = true
	return perNode * w.pool.Size, each(ctx, w.machines, func(ctx context.Context, m *sandbox.Machine) error {
		for i := range perNode {
			pod := m.NewPod(fmt.Sprint(m.Name, "-", i))
			pod.Labels, pod.OwnerReferences[0].Kind = map[string]string{sandbox.IgnoredPodLabel: "true"}, "DaemonSet"
			if err := w.env.Target.Client.Create(ctx, pod); err != nil {
				return err
			}
		}
		return nil
	})
}

// withPods repeats the scenario run with Pods on every node.
func (w *world) withPods(ctx context.Context) error {
	pods, err := w.addPods(ctx)
	if err != nil {
		return err
	}
	return w.scrub(ctx, fmt.Sprintf("run with %d Pods", pods), record.Scrubbed)
}

// choice measures how long it takes to pick and admit a restart, one at a time, among all machines and with Pods on every node.
func (w *world) choice(ctx context.Context) error {
	if w.pool.Cloud != w.env.AWS {
		return nil
	}
	pods, err := w.addPods(ctx)
	if err == nil {
		err = w.reset(ctx)
	}
	if err != nil {
		return err
	}
	run, m, err := w.controller("--max-concurrent-restarts=1")
	if err != nil {
		return err
	}
	w.state = record.Scrubbed
	if err := m.sampleUntil(ctx, func() bool {
		starts := sandboxtest.Calls(w.env.AWS.Gate(), func(call sim.Call) bool { return call.Op == "StartInstances" && call.Write && call.At.After(m.began) })
		return run.Exited() || len(starts) >= min(choiceRestarts, w.pool.Size)
	}); err != nil {
		return err
	}
	page, err := fetch(run.MetricsURL)
	if err != nil {
		return err
	}
	// The buckets add up, so the first that holds all reconciles bounds the slowest.
	slowest, most := "", -1
	for _, bucket := range admissionBucket.FindAllStringSubmatch(page, -1) {
		if count, _ := strconv.Atoi(bucket[2]); count > most {
			slowest, most = bucket[1], count
		}
	}
	m.print(fmt.Sprintf("choice with %d Pods", pods), w.pool.Size, "the slowest admission took at most "+slowest+" s")
	return nil
}
