// Command gardener-extension-userdata-scrubber runs userdata-scrubber for the shoots of a Gardener seed.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	controllercmd "github.com/gardener/gardener/extensions/pkg/controller/cmd"
	"github.com/gardener/gardener/extensions/pkg/controller/heartbeat"
	heartbeatcmd "github.com/gardener/gardener/extensions/pkg/controller/heartbeat/cmd"
	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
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

// options are --config and the flags that Gardener's extensions share.
type options struct {
	configFile string
	general    controllercmd.GeneralOptions
	rest       controllercmd.RESTOptions
	manager    controllercmd.ManagerOptions
	controller controllercmd.ControllerOptions
	reconciler controllercmd.ReconcilerOptions
	heartbeat  heartbeatcmd.Options
	switches   *controllercmd.SwitchOptions
}

func newCommand() *cobra.Command {
	namespace := os.Getenv("LEADER_ELECTION_NAMESPACE")
	o := &options{
		manager:    controllercmd.ManagerOptions{LeaderElection: true, LeaderElectionID: extension.Name, LeaderElectionNamespace: namespace},
		controller: controllercmd.ControllerOptions{MaxConcurrentReconciles: 5},
		heartbeat:  heartbeatcmd.Options{ExtensionName: extension.Name, Namespace: namespace},
		switches:   controllercmd.NewSwitchOptions(controllercmd.Switch(heartbeat.ControllerName, heartbeat.AddToManager)),
	}
	flags := controllercmd.NewOptionAggregator(&o.general, &o.rest, &o.manager, &o.controller, &o.reconciler, o.switches,
		controllercmd.PrefixOption("heartbeat-", &o.heartbeat))
	cmd := &cobra.Command{
		Use:          extension.Name,
		Short:        "Run userdata-scrubber in the control plane of each shoot that opts in",
		Version:      version,
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := errors.Join(o.validate(), flags.Complete()); err != nil {
				return err
			}
			return o.run(cmd.Context())
		},
	}
	cmd.Flags().StringVar(&o.configFile, "config", "", "file with the landscape's defaults and caps (required)")
	flags.AddFlags(cmd.Flags())
	return cmd
}

func (o *options) validate() error {
	switch {
	case o.configFile == "" || o.heartbeat.Namespace == "":
		return errors.New("--config and --heartbeat-namespace are required")
	case o.controller.MaxConcurrentReconciles < 1:
		return errors.New("--max-concurrent-reconciles must be 1 or more")
	case o.general.SelfHostedShootCluster || slices.ContainsFunc(o.general.ExtensionClasses, func(class string) bool { return class != "shoot" }):
		return errors.New("only the extension class shoot is supported, and no self-hosted shoot")
	}
	return o.heartbeat.Validate()
}

func (o *options) run(ctx context.Context) error {
	base := o.manager.Completed().Options()
	base.LeaderElectionReleaseOnCancel = true
	log.SetLogger(base.Logger)
	data, err := os.ReadFile(o.configFile)
	if err != nil {
		return err
	}
	config, err := extension.ParseConfig(data)
	if err != nil {
		return fmt.Errorf("%s: %w", o.configFile, err)
	}
	seed := o.rest.Completed().Config
	// The API server's own fairness rules do better than a fixed rate.
	seed.QPS = -1
	mgr, err := extension.NewManager(ctx, seed, base, extension.Options{
		Config:                    config,
		Namespace:                 o.heartbeat.Namespace,
		Workers:                   o.controller.MaxConcurrentReconciles,
		IgnoreOperationAnnotation: o.reconciler.IgnoreOperationAnnotation,
	})
	if err != nil {
		return err
	}
	o.heartbeat.Completed().Apply(&heartbeat.DefaultAddOptions)
	err = errors.Join(o.switches.Completed().AddToManager(ctx, mgr), mgr.AddHealthzCheck("ping", healthz.Ping), mgr.AddReadyzCheck("ping", healthz.Ping))
	if err != nil {
		return err
	}
	base.Logger.Info("Starting", "version", version, "gardenerVersion", o.general.GardenerVersion, "dryRun", config.DryRun, "forbidRestarts", config.ForbidRestarts)
	return mgr.Start(ctx)
}
