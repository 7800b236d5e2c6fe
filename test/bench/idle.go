package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

const (
	idleMachines = 10
	// idleStep is how often the idle process is probed and scraped, and a Node reports its status.
	idleStep = 15 * time.Second
)

// isFirst is for the scenarios that bring their own cluster, and so play only once.
func (w *world) isFirst() bool {
	return w.pool.Size == w.sizes[0] && strings.EqualFold(w.pool.Cloud.Provider(), w.clouds[0])
}

// idleShoot measures what a seed has hundreds of: a leader that has scrubbed its few machines.
func (w *world) idleShoot(ctx context.Context) (err error) {
	if !w.isFirst() {
		return nil
	}
	shoot := &world{options: w.options}
	defer func() { err = errors.Join(err, shoot.close()) }()
	if err := shoot.start(ctx, w.clouds[0], idleMachines); err != nil {
		return err
	}
	run, m, err := shoot.controller("--leader-elect")
	if err != nil {
		return err
	}
	if err := shoot.waitForAll(ctx, run, shoot.pool, record.Scrubbed); err != nil {
		return err
	}
	if _, err := m.waitForQuiet(ctx, 3*time.Second); err != nil {
		return err
	}

	m = shoot.meter()
	m.follow(run.Process)
	m.countLease = true
	var privateKiB []int
	for step := 0; step == 0 || time.Since(m.began) < w.idleTime; step++ {
		_, metricsErr := fetch(run.MetricsURL)
		_, probeErr := fetch(run.ProbeURL + "/readyz")
		err := errors.Join(metricsErr, probeErr, shoot.machines[step%idleMachines].Heartbeat(ctx))
		if err != nil || !cloud.Sleep(ctx, idleStep) {
			return errors.Join(err, ctx.Err())
		}
		m.sample()
		privateKiB = append(privateKiB, m.privateKiB)
	}
	slices.Sort(privateKiB)
	m.print("idle", idleMachines, fmt.Sprintf("%.1f requests a minute, a median of %.1f MiB of private memory",
		float64(len(m.requests()))/time.Since(m.began).Minutes(), float64(privateKiB[len(privateKiB)/2])/1024))
	return nil
}

func fetch(url string) (string, error) {
	reply, err := (&http.Client{Timeout: sandbox.Patience}).Get(url)
	if err != nil {
		return "", err
	}
	page, err := io.ReadAll(reply.Body)
	return string(page), errors.Join(err, reply.Body.Close())
}
