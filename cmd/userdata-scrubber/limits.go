package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

// limitFlags are those flags of run that change a plan. audit and explain take them too, to foresee it.
type limitFlags struct {
	maxConcurrentRestarts int
	restartTimeout        time.Duration
	nodeWipe              bool
}

func (f *limitFlags) bind(command *cobra.Command) {
	defaults, flags := plan.DefaultSettings(), command.Flags()
	flags.IntVar(&f.maxConcurrentRestarts, "max-concurrent-restarts", defaults.MaxConcurrentRestarts, "how many machines the controller may be restarting at once; 0 allows none")
	flags.DurationVar(&f.restartTimeout, "restart-timeout", defaults.RestartTimeout, "how long after the stop a node must be back, or the controller halts its pool")
	flags.BoolVar(&f.nodeWipe, "node-wipe", false, "carry out guest-copies: wipe with a pod on the node; needs the DaemonSet of the chart value nodeWipe.enabled")
}

func (f *limitFlags) source(shared *sharedFlags, observe cloud.Observer) (*provider.Source, error) {
	switch {
	case f.maxConcurrentRestarts < 0:
		return nil, errors.New("--max-concurrent-restarts must not be negative")
	case f.restartTimeout <= 0:
		return nil, errors.New("--restart-timeout must be positive")
	}
	source, err := shared.source(observe)
	if err != nil {
		return nil, err
	}
	source.Settings.MaxConcurrentRestarts, source.Settings.RestartTimeout = f.maxConcurrentRestarts, f.restartTimeout
	source.Settings.NodeWipe = f.nodeWipe
	return source, nil
}
