package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

// maxWiped bounds the scenario wipe, where each node starts a real container.
const maxWiped = 500

// wipe measures the node wipe of Azure machines. It has a cluster of its own,
// as the DaemonSet controller and the scheduler would weigh on the other scenarios.
func (w *world) wipe(ctx context.Context) (err error) {
	if w.pool.Cloud != w.env.Azure || w.pool.Size > maxWiped {
		return nil
	}
	own := &world{options: w.options}
	defer func() { err = errors.Join(err, own.close()) }()
	// The nodes send no heartbeats, and must stay Ready.
	options := sandbox.ClusterOptions{Single: true, Controllers: true, Scheduler: true, NodeGrace: w.timeout}
	if own.clusters, err = sandbox.StartClusters(ctx, options); err != nil {
		return err
	}
	if err := own.clusters.Target.InstallNodeWipe(ctx); err != nil {
		return err
	}
	if own.env, err = own.clusters.NewEnv(ctx, sandbox.Options{Namespace: w.env.Namespace, NoHeartbeats: true}); err != nil {
		return err
	}
	spec := sandbox.PoolSpec{Cloud: own.env.Azure, Size: w.pool.Size, Images: images, Policy: sandbox.Policy{"mode": "enforce", "guest-copies": "wipe"}}
	if own.pool, err = own.env.AddPool(ctx, spec); err != nil {
		return err
	}
	return own.measureWipe(ctx)
}

func (w *world) measureWipe(ctx context.Context) error {
	run, m, err := w.controller("--node-wipe")
	if err != nil {
		return err
	}
	if err := w.waitForAll(ctx, run, w.pool, record.Scrubbed); err != nil {
		return err
	}
	m.took = time.Since(m.began)
	if _, err := m.waitForQuiet(ctx, time.Second); err != nil { // the labels come off after the records
		return err
	}
	for _, machine := range w.pool.Machines() {
		if found := machine.Copies(); len(found) > 0 {
			return fmt.Errorf("%s is recorded as wiped, with copies in %q", machine.Name, found)
		}
	}
	m.print("wipe", w.pool.Size, fmt.Sprint(countWrites(m.requests()), " Kubernetes writes"))
	return nil
}
