package main

import (
	"context"
	"errors"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cliflags"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/controller"
)

func runCommand(shared *sharedFlags) *cobra.Command {
	f := &cliflags.Run{}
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
		RunE: func(command *cobra.Command, _ []string) error { return run(command.Context(), f, shared) },
	}
	f.Bind(command.Flags(), &shared.Shared)
	return command
}

func run(ctx context.Context, f *cliflags.Run, shared *sharedFlags) error {
	if err := f.Validate(); err != nil {
		return err
	}
	// The controller waits far more than it computes. More threads only cost memory, and CPU to wake them.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	runtime.MemProfileRate = 0 // no profile is served
	// Left alone, Go keeps room for twice the live heap, however slowly that fills. A seed runs hundreds of idle copies.
	go wait.Until(debug.FreeOSMemory, 20*time.Second, ctx.Done())
	f.Options.Metrics = controller.NewMetrics()
	f.Options.Self = types.NamespacedName{Namespace: os.Getenv("POD_NAMESPACE"), Name: os.Getenv("POD_NAME")}
	source, err := shared.source(f.Options.Metrics.ObserveCall)
	if err != nil {
		return err
	}

	logger := f.Logs.Install()
	mgr, err := manager.New(source.Control.Config, manager.Options{
		Logger:                        logger,
		Metrics:                       metricsserver.Options{BindAddress: f.MetricsAddress},
		HealthProbeBindAddress:        f.ProbeAddress,
		LeaderElection:                f.LeaderElect,
		LeaderElectionID:              controller.Name,
		LeaderElectionNamespace:       source.Namespace,
		LeaderElectionReleaseOnCancel: true,
		LeaseDuration:                 &f.LeaseDuration,
		RenewDeadline:                 new(f.LeaseDuration * 5 / 8),
		RetryPeriod:                   new(f.LeaseDuration / 4), // nearly all the requests of an idle process
	})
	if err != nil {
		return err
	}
	scrubber, err := controller.Add(ctx, mgr, source, f.Options)
	if err != nil {
		return err
	}
	// Neither probe depends on a cluster: restarting the process would only delay a start.
	err = errors.Join(mgr.AddHealthzCheck("ping", healthz.Ping), mgr.AddReadyzCheck("ping", healthz.Ping), metrics.Registry.Register(f.Options.Metrics))
	if err != nil {
		return err
	}
	logger.Info("Starting", "version", buildVersion(), "namespace", source.Namespace, "dryRun", source.Settings.DryRun)
	err = mgr.Start(ctx)
	scrubber.Finish(context.WithoutCancel(ctx))
	return err
}
