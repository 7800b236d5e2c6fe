package main

import (
	"context"
	"errors"
	"os"
	"runtime"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/controller"
)

type runFlags struct {
	options        controller.Options
	logs           logFlags
	leaderElect    bool
	leaseDuration  time.Duration
	metricsAddress string
	probeAddress   string
}

func runCommand(shared *sharedFlags) *cobra.Command {
	f := &runFlags{}
	command := &cobra.Command{
		Use:   "run",
		Short: "Run the controller",
		Long:  "Watch Machines and their Nodes, and scrub the userdata of those that have opted in and bootstrapped.",
		Example: `  # Act on the pools that carry userdata.machine.sapcloud.io/mode: enforce.
  userdata-scrubber run --namespace mcm

  # Scrub every pool, with Nodes in another cluster, and restart only at night.
  userdata-scrubber run --namespace mcm --target-kubeconfig shoot.yaml \
    --default mode=enforce --default 'restart-window=22:00-04:00 Europe/Berlin'`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return f.run(command.Context(), shared) },
	}
	flags, settings := command.Flags(), &shared.settings
	flags.BoolVar(&settings.DryRun, "dry-run", false, "treat every enforce as dry-run")
	flags.DurationVar(&settings.Settle, "settle", settings.Settle, "how long a node must have been bootstrapped without a break")
	shared.bindPlanFlags(command)
	flags.DurationVar(&settings.DrainTimeout, "drain-timeout", settings.DrainTimeout, "how long a drain may take before it is undone")
	flags.DurationVar(&settings.BalancerDelay, "balancer-delay", settings.BalancerDelay, "how long before its stop a node leaves the load balancers; 0 leaves it in")
	flags.DurationVar(&f.options.PollInterval, "restart-poll-interval", controller.DefaultPollInterval, "how often a restart looks at its drain, VM or node")
	flags.BoolVar(&f.leaderElect, "leader-elect", true, "act only while holding the Lease "+controller.Name)
	flags.DurationVar(&f.leaseDuration, "leader-elect-lease-duration", 15*time.Second, "how long a standby waits for a leader that has gone silent")
	flags.StringVar(&f.metricsAddress, "metrics-bind-address", ":8080", "where /metrics is served; 0 is off")
	flags.StringVar(&f.probeAddress, "health-probe-bind-address", ":8081", "where /healthz and /readyz are served; 0 is off")
	f.logs.bind(flags)
	return command
}

func (f *runFlags) validate() error {
	switch {
	case f.options.PollInterval == 0:
		return errors.New("--restart-poll-interval must be positive")
	case f.leaseDuration < time.Second:
		return errors.New("--leader-elect-lease-duration must be at least 1s")
	}
	return f.options.Validate()
}

func (f *runFlags) run(ctx context.Context, shared *sharedFlags) error {
	if err := f.validate(); err != nil {
		return err
	}
	// The controller waits far more than it computes. More threads only cost memory, and CPU to wake them.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	f.options.Metrics = controller.NewMetrics()
	f.options.Self = types.NamespacedName{Namespace: os.Getenv("POD_NAMESPACE"), Name: os.Getenv("POD_NAME")}
	source, err := shared.source(f.options.Metrics.ObserveCall)
	if err != nil {
		return err
	}

	logger := f.logs.install()
	mgr, err := manager.New(source.Control.Config, manager.Options{
		Logger:                        logger,
		Metrics:                       metricsserver.Options{BindAddress: f.metricsAddress},
		HealthProbeBindAddress:        f.probeAddress,
		LeaderElection:                f.leaderElect,
		LeaderElectionID:              controller.Name,
		LeaderElectionNamespace:       source.Namespace,
		LeaderElectionReleaseOnCancel: true,
		LeaseDuration:                 &f.leaseDuration,
		RenewDeadline:                 new(f.leaseDuration * 2 / 3),
		RetryPeriod:                   new(f.leaseDuration * 2 / 15),
	})
	if err != nil {
		return err
	}
	scrubber, err := controller.Add(ctx, mgr, source, f.options)
	if err != nil {
		return err
	}
	// Neither probe depends on a cluster: restarting the process would only delay a start.
	err = errors.Join(mgr.AddHealthzCheck("ping", healthz.Ping), mgr.AddReadyzCheck("ping", healthz.Ping), metrics.Registry.Register(f.options.Metrics))
	if err != nil {
		return err
	}
	logger.Info("Starting", "version", buildVersion(), "namespace", source.Namespace, "dryRun", source.Settings.DryRun)
	err = mgr.Start(ctx)
	scrubber.Finish(context.WithoutCancel(ctx))
	return err
}
