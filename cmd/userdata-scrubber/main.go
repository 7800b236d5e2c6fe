// Command userdata-scrubber removes the provisioning script from the VMs of
// machine-controller-manager once their nodes have bootstrapped.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"github.com/userdata-scrubber/userdata-scrubber/internal/report/terminal"
)

// version is set by the linker in a release.
var version string

// exitFailure is the status of any error. It is not 1, which audit keeps for findings.
const exitFailure = 2

// exitStatus ends a command that has already said what there is to say.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func main() {
	err := rootCommand().ExecuteContext(signals.SetupSignalHandler())
	if status, ok := errors.AsType[exitStatus](err); ok {
		os.Exit(int(status))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "userdata-scrubber:", terminal.Safe(strings.Join(strings.Fields(err.Error()), " ")))
		os.Exit(exitFailure)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "userdata-scrubber",
		Short: "Remove the provisioning script from MCM's VMs once their nodes have bootstrapped",
		Example: `  # See what is exposed. This changes nothing.
  userdata-scrubber audit --namespace mcm

  # Rehearse on every pool, and record what would happen on each Machine.
  userdata-scrubber run --namespace mcm --default mode=dry-run`,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	shared := &sharedFlags{}
	shared.Bind(root.PersistentFlags())
	root.AddCommand(runCommand(shared), statusCommand(shared), auditCommand(shared), explainCommand(shared), pauseCommand(shared), resumeCommand(shared))
	root.AddCommand(wipeHostCommand(), idleCommand())
	return root
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
