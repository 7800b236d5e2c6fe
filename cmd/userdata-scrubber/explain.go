package main

import (
	"github.com/spf13/cobra"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/explain"
)

func explainCommand(shared *sharedFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain MACHINE",
		Short: "Show a machine's policy, every check on it, and what happens next",
		Long: `Reads one Machine, opted in or not, with its Node and its VM, and changes nothing. The Node's name will do too.

It uses the settings that the controller has published. A flag such as --default overrides them.`,
		Example: `  # Why is this machine still waiting?
  userdata-scrubber explain --namespace mcm worker-a-z1-7c9d4-x2x8p

  # The same by its Node, as it would be with another default.
  userdata-scrubber explain --namespace mcm --default mode=enforce node/ip-10-250-0-17.ec2.internal`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: shared.completion(func(m *view.Machine) string { return m.Name }),
		RunE: func(cmd *cobra.Command, args []string) error {
			source, err := shared.reportSource(cmd)
			if err != nil {
				return err
			}
			return explain.Machine(cmd.Context(), cmd.OutOrStdout(), source, args[0])
		},
	}
	shared.BindPlan(cmd.Flags())
	cmd.Flags().BoolVar(&shared.Settings.DryRun, "dry-run", false, "treat every enforce as dry-run")
	return cmd
}
