package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/explain"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/plan"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

// forecastFlags repeat those flags of run that change a plan, so that audit and explain can foresee it.
type forecastFlags struct {
	maxConcurrentRestarts int
	restartTimeout        time.Duration
}

func (f *forecastFlags) bind(cmd *cobra.Command) {
	defaults := plan.DefaultSettings()
	cmd.Flags().IntVar(&f.maxConcurrentRestarts, "max-concurrent-restarts", defaults.MaxConcurrentRestarts, "as given to run")
	cmd.Flags().DurationVar(&f.restartTimeout, "restart-timeout", defaults.RestartTimeout, "as given to run")
}

func (f *forecastFlags) source(shared *sharedFlags) (*provider.Source, error) {
	if f.maxConcurrentRestarts < 0 || f.restartTimeout <= 0 {
		return nil, errors.New("--max-concurrent-restarts must be 0 or more, and --restart-timeout more than 0")
	}
	source, err := shared.source(nil)
	if err != nil {
		return nil, err
	}
	source.Settings.MaxConcurrentRestarts, source.Settings.RestartTimeout = f.maxConcurrentRestarts, f.restartTimeout
	return source, nil
}

func explainCommand(shared *sharedFlags) *cobra.Command {
	var (
		f      forecastFlags
		dryRun bool
	)
	cmd := &cobra.Command{
		Use:   "explain MACHINE",
		Short: "Show a machine's policy, every check on it, and what happens next",
		Long: `Reads one Machine, opted in or not, with its Node and its VM, and changes nothing. The Node's name will do too.

Give it the controller's --default, --startup-taint and other flags, which it cannot see.`,
		Example: `  # Why is this machine still waiting?
  userdata-scrubber explain --namespace mcm worker-a-z1-7c9d4-x2x8p

  # The same by its Node, for a controller that runs with --default mode=enforce.
  userdata-scrubber explain --namespace mcm --default mode=enforce ip-10-250-0-17.ec2.internal`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			source, err := f.source(shared)
			if err != nil {
				return err
			}
			source.Settings.DryRun = dryRun
			return explain.Machine(cmd.Context(), cmd.OutOrStdout(), source, args[0])
		},
	}
	f.bind(cmd)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "as given to run")
	return cmd
}
