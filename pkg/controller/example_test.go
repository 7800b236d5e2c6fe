package controller_test

import (
	"context"
	"log"

	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud/gcp"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/controller"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

func ExampleAdd() {
	ctx, cluster := signals.SetupSignalHandler(), config.GetConfigOrDie()
	settings := provider.DefaultSettings()
	settings.Gate.StartupTaints = []string{"example.com/warming-up"}
	source, err := provider.New(provider.Config{
		Control:   cluster,
		Namespace: "mcm",
		Drivers:   []cloud.Driver{gcp.New(cloud.NewCaller(10, nil), "")},
		Defaults:  []string{"mode=dry-run"},
		Settings:  settings,
	})
	if err != nil {
		log.Fatal(err)
	}
	mgr, err := manager.New(cluster, manager.Options{LeaderElection: true, LeaderElectionID: controller.Name, LeaderElectionNamespace: "mcm"})
	if err != nil {
		log.Fatal(err)
	}
	scrubber, err := controller.Add(ctx, mgr, source, controller.Options{})
	if err != nil {
		log.Fatal(err)
	}
	err = mgr.Start(ctx)
	// Before the process may exit, it must start the VMs that it has stopped.
	scrubber.Finish(context.WithoutCancel(ctx))
	if err != nil {
		log.Fatal(err)
	}
}
