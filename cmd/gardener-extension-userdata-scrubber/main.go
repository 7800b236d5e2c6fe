// Command gardener-extension-userdata-scrubber runs userdata-scrubber for the shoots of a Gardener seed.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"github.com/userdata-scrubber/userdata-scrubber/internal/extension"
)

// version is set by the linker.
var version = "dev"

func main() {
	if newCommand().ExecuteContext(signals.SetupSignalHandler()) != nil {
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	var (
		configFile string
		options    extension.Options
		logging    zap.Options
		base       = manager.Options{LeaderElectionID: extension.Name, LeaderElectionReleaseOnCancel: true}
	)
	cmd := &cobra.Command{
		Use:          extension.Name,
		Short:        "Run userdata-scrubber in the control plane of each shoot that opts in",
		Version:      version,
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			log.SetLogger(zap.New(zap.UseFlagOptions(&logging)))
			return run(cmd.Context(), configFile, base, options)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&configFile, "config", "", "file with the landscape's defaults and caps (required)")
	flags.StringVar(&options.Namespace, "namespace", "", "the extension's own namespace, for its Leases (required)")
	flags.DurationVar(&options.HealthCheckPeriod, "health-check-period", 30*time.Second, "how often each shoot's health is reported")
	flags.BoolVar(&base.LeaderElection, "leader-elect", true, "act only while holding the leader's Lease")
	flags.StringVar(&base.Metrics.BindAddress, "metrics-bind-address", ":8080", "address of /metrics; 0 is off")
	flags.StringVar(&base.HealthProbeBindAddress, "health-probe-bind-address", ":8081", "address of /healthz and /readyz; 0 is off")
	library := flag.NewFlagSet("", flag.ContinueOnError)
	config.RegisterFlags(library)
	logging.BindFlags(library)
	flags.AddGoFlagSet(library)
	return cmd
}

func run(ctx context.Context, configFile string, base manager.Options, options extension.Options) error {
	switch {
	case configFile == "" || options.Namespace == "":
		return errors.New("--config and --namespace are required")
	case options.HealthCheckPeriod <= 0:
		return errors.New("--health-check-period must be above zero")
	}
	data, err := os.ReadFile(configFile)
	if err != nil {
		return err
	}
	if options.Config, err = extension.ParseConfig(data); err != nil {
		return fmt.Errorf("%s: %w", configFile, err)
	}
	seed, err := config.GetConfig()
	if err != nil {
		return fmt.Errorf("find the seed's kubeconfig: %w", err)
	}
	base.LeaderElectionNamespace = options.Namespace
	mgr, err := extension.NewManager(ctx, seed, base, options)
	if err != nil {
		return err
	}
	if err := errors.Join(mgr.AddHealthzCheck("ping", healthz.Ping), mgr.AddReadyzCheck("ping", healthz.Ping)); err != nil {
		return err
	}
	return mgr.Start(ctx)
}
