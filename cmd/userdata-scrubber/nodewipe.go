package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/userdata-scrubber/userdata-scrubber/internal/wipe"
)

// wipeHostCommand is the init container of the node wipe's pod. It has no default root, so that it cannot be run by mistake.
func wipeHostCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "wipe-host ROOT TERMINATION_LOG",
		Hidden: true,
		Args:   cobra.ExactArgs(2),
		RunE: func(command *cobra.Command, args []string) error {
			log, err := os.OpenFile(args[1], os.O_WRONLY|os.O_TRUNC, 0)
			if err != nil {
				return err
			}
			verdict, runErr := wipe.Run(command.Context(), args[0])
			_, err = fmt.Fprintln(log, verdict)
			if err := errors.Join(runErr, err, log.Close()); err != nil || verdict.Clean() {
				return err
			}
			return errors.New(verdict.Meaning())
		},
	}
}

// idleCommand is the main container, as a DaemonSet would restart one that ends.
func idleCommand() *cobra.Command {
	return &cobra.Command{Use: "idle", Hidden: true, Run: func(command *cobra.Command, _ []string) { <-command.Context().Done() }}
}
