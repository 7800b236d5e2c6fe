package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/userdata-scrubber/userdata-scrubber/internal/report/audit/report"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/status"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/terminal"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

var statusOutputs = []report.Output{report.Table, report.JSON}

func statusCommand(shared *sharedFlags) *cobra.Command {
	var watch bool
	var output string
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show how far each pool is, and what holds it back",
		Long:  "Reads what the controller has recorded. It calls no cloud, reads no Secret, and changes nothing.",
		Example: `  # Follow a rollout.
  userdata-scrubber status --namespace mcm --watch

  # Every shoot of a seed, for a script.
  userdata-scrubber status --all-namespaces -o json`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			form, err := report.Parse(output, statusOutputs)
			if err != nil {
				return fmt.Errorf("--output: %w", err)
			}
			source, err := shared.reportSource(cmd)
			if err != nil {
				return err
			}
			reader, err := status.Open(cmd.Context(), source, watch)
			if err != nil {
				return err
			}
			return showStatus(cmd, reader, form, watch)
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", string(report.Table), "`form` of the report: table or json")
	cmd.Flags().BoolP("all-namespaces", "A", false, "cover every namespace of the control cluster")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "keep the report current until interrupted")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(report.Names(statusOutputs), cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

// showStatus prints the report. A watch redraws a terminal each second, and gives anything else a report at each change.
func showStatus(cmd *cobra.Command, reader *status.Reader, form report.Output, watch bool) error {
	for shown := ""; ; {
		r := reader.Report()
		data, err := json.MarshalIndent(r, "", "  ")
		if err != nil {
			return err
		}
		var text string
		switch width, height := terminal.Size(cmd.OutOrStdout()); {
		case form == report.Table && watch && height > 0:
			text = terminal.Redraw(r.Text(width, time.Now()), height)
		case string(data) == shown:
		case form == report.JSON:
			text = string(data) + "\n"
		case watch:
			text = "--- " + time.Now().Format(time.RFC3339) + "\n" + r.Text(width, time.Now())
		default:
			text = r.Text(width, time.Now())
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), text)
		if !watch && len(r.Errors) > 0 {
			return errors.New("the status is incomplete: " + strings.Join(r.Errors, "; "))
		}
		if shown = string(data); err != nil || !watch || !cloud.Sleep(cmd.Context(), time.Second) {
			return err
		}
	}
}
