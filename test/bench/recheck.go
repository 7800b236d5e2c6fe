package main

import (
	"context"
	"fmt"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

// recheck measures the reading of scrubbed VMs: after a boot of each, and in one interval.
func (w *world) recheck(ctx context.Context) error {
	run, _, err := w.idleController(ctx, "--recheck-interval=0")
	if err != nil {
		return err
	}
	m := w.meter()
	m.follow(run.Process)
	for _, machine := range w.machines {
		w.pool.Cloud.Reboot(machine.Name)
	}
	if err := each(ctx, w.machines, awaitRecordedBoot); err != nil {
		return err
	}
	m.print("recheck: a boot of each Node", w.pool.Size, fmt.Sprint(countWrites(m.requests()), " Kubernetes writes"))
	run.Kill()

	const interval = 20 * time.Second
	if run, _, err = w.controller(fmt.Sprint("--recheck-interval=", interval)); err != nil {
		return err
	}
	cloud.Sleep(ctx, interval/2) // for the caches to fill
	m = w.meter()
	m.follow(run.Process)
	cloud.Sleep(ctx, interval)
	m.print("recheck: one interval", w.pool.Size, fmt.Sprint(countWrites(m.requests()), " Kubernetes writes"))
	return ctx.Err()
}

func awaitRecordedBoot(ctx context.Context, machine *sandbox.Machine) error {
	return sandbox.Until(ctx, func() error {
		r, err := machine.Record(ctx)
		if err == nil && (r.State != record.Scrubbed || r.Scrub.BootID != machine.VM().BootID) {
			err = fmt.Errorf("%s is %s/%s, and was not read after its boot", machine.Name, r.State, r.Reason)
		}
		return err
	})
}
