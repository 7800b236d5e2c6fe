package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/extension"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

const (
	seedShoots = 250
	// seedWindow covers two of the extension's heartbeats.
	seedWindow = time.Minute
)

// idleSeed measures the Gardener extension. It needs no machines, so it plays only in the first world.
func (w *world) idleSeed(ctx context.Context) error {
	if !w.isFirst() {
		return nil
	}
	for _, profileKB := range []int{150, 600} {
		if err := measureSeed(ctx, profileKB); err != nil {
			return err
		}
	}
	return nil
}

func measureSeed(ctx context.Context, profileKB int) error {
	clusters, err := sandbox.StartClusters(ctx, sandbox.ClusterOptions{Single: true})
	if err != nil {
		return err
	}
	defer clusters.Close()
	s, err := newSeed(ctx, clusters.Control, profileKB)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "bench-seed-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }() // it holds one small file
	process, err := startExtension(clusters.Control, filepath.Join(dir, "config.yaml"))
	if err != nil {
		return err
	}
	defer process.Kill()

	for _, stage := range []struct {
		name string
		play func(context.Context) error
	}{
		{"a new process deploys all", func(ctx context.Context) error { return s.waitUntilHealthy(ctx, process) }},
		{"a resync of each shoot", func(ctx context.Context) error { return s.resync(ctx, process) }},
		{"idle", func(ctx context.Context) error {
			cloud.Sleep(ctx, seedWindow)
			return ctx.Err()
		}},
	} {
		m := &meter{began: time.Now(), process: process}
		m.cpuBefore = m.cpu()
		if err := stage.play(ctx); err != nil || process.Exited() {
			return fmt.Errorf("%s: %w", stage.name, errors.Join(err, errors.New(process.Tail(10))))
		}
		m.sample()
		took, cpu := time.Since(m.began).Seconds(), (m.cpu() - m.cpuBefore).Seconds()
		fmt.Printf("| seed: %s | | | %.2f s | %.2f s | %.0f MiB (%.0f) | | | | %d shoots, CloudProfiles of %d kB; %.0fm of CPU |\n",
			stage.name, took, cpu, float64(m.peakKiB)/1024, float64(m.fileKiB)/1024, seedShoots, profileKB, 1000*cpu/took)
	}
	return nil
}

// startExtension runs EXTENSION_BINARY, else one built from this tree.
func startExtension(seed *sandbox.Cluster, configFile string) (process *sandbox.Process, err error) {
	binary := os.Getenv("EXTENSION_BINARY")
	if binary == "" {
		if binary, err = sandbox.Build("./cmd/" + extension.Name); err != nil {
			return nil, err
		}
	}
	if err := os.WriteFile(configFile, []byte("defaults: [{settings: {mode: enforce}}]"), 0o600); err != nil {
		return nil, err
	}
	cmd := exec.Command(binary, "--config="+configFile, "--kubeconfig="+seed.Kubeconfig,
		"--leader-election=false", "--heartbeat-namespace=default", "--metrics-bind-address=0", "--health-bind-address=0")
	cmd.Env = []string{"GOGC=40"} // as its chart sets it
	return sandbox.StartProcess(cmd)
}
