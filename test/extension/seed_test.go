package extension

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"time"

	resourcemanagerconfig "github.com/gardener/gardener/pkg/apis/config/resourcemanager/v1alpha1"
	"github.com/gardener/gardener/pkg/client/kubernetes"
	"github.com/gardener/gardener/pkg/controller/tokenrequestor"
	resourcemanagerclient "github.com/gardener/gardener/pkg/resourcemanager/client"
	"github.com/gardener/gardener/pkg/resourcemanager/controller/health/health"
	"github.com/gardener/gardener/pkg/resourcemanager/controller/health/progressing"
	"github.com/gardener/gardener/pkg/resourcemanager/controller/managedresource"
	"github.com/gardener/gardener/pkg/resourcemanager/predicate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/userdata-scrubber/userdata-scrubber/internal/extension"
	"github.com/userdata-scrubber/userdata-scrubber/test/install/deploytest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

const (
	extensionNamespace = "extension-userdata-scrubber"
	extensionChart     = "charts/" + extension.Name
)

// installedWith holds the flags of the extension's release, which the tests share.
var installedWith []string

// installExtension installs or upgrades the extension's chart.
func (s *shoot) installExtension(flags []string) {
	s.T.Helper()
	flags = append([]string{
		"upgrade", "--install", "--namespace=" + extensionNamespace, extension.Name, deploytest.Path(s.Env, extensionChart),
		"--set=gardener.seed.name=sandbox,gardener.version=v1.155.2", // as gardenlet does
		// No Lease, since these tests kill the controller and start another at once.
		"--set=config.controller.extraArgs={--settle=0,--restart-poll-interval=100ms,--cloud-qps=0,--leader-elect=false}",
	}, flags...)
	if slices.Equal(flags, installedWith) {
		return
	}
	s.Must(client.IgnoreAlreadyExists(s.seed.Create(s.T.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: extensionNamespace}})))
	deploytest.Restrict(s.Env, extensionNamespace)
	deploytest.Succeed(s.Env, deploytest.StartHelm(s.Env, s.Control, flags...))
	installedWith = flags
}

// startExtension runs the extension with those Helm flags, in place of any earlier one.
func (s *shoot) startExtension(flags ...string) {
	s.T.Helper()
	s.stopExtension()
	s.installExtension(flags)
	s.extension = s.launchExtension()
}

// launchExtension runs the installed Deployment's pod.
func (s *shoot) launchExtension() *sandbox.Process {
	s.T.Helper()
	binary, err := sandbox.Build("./cmd/" + extension.Name)
	s.Must(err)
	pod := deploytest.Command(s.Env, extensionNamespace, deploytest.Deployment(s.Env, extensionNamespace, extension.Name).Spec.Template)
	cmd := exec.Command(binary, append(pod.Args, "--metrics-bind-address=0", "--health-bind-address=0", "--leader-election="+strconv.FormatBool(s.leaderElect))...)
	cmd.Env = pod.Env
	process, err := s.StartProcess(cmd)
	s.Must(err)
	return process
}

func (s *shoot) stopExtension() {
	s.T.Helper()
	if s.extension != nil {
		_, err := s.extension.Terminate(s.T.Context())
		s.Must(err)
	}
}

// startResourceManager runs gardener-resource-manager for one class of the shoot's namespace.
func (s *shoot) startResourceManager(class string, target *sandbox.Cluster) (stop func()) {
	s.T.Helper()
	mgr, err := manager.New(s.Control.Config, manager.Options{
		Scheme:     kubernetes.SeedScheme,
		Cache:      cache.Options{DefaultNamespaces: map[string]cache.Config{s.Namespace: {}}},
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true)},
	})
	s.Must(err)
	to, err := cluster.New(target.Config, func(o *cluster.Options) { o.Scheme = resourcemanagerclient.TargetScheme })
	s.Must(err)
	live, err := client.New(target.Config, client.Options{Scheme: to.GetScheme(), Mapper: to.GetRESTMapper()})
	s.Must(err)
	period, filter := &metav1.Duration{Duration: time.Minute}, predicate.NewClassFilter(class)
	s.Must(errors.Join(
		mgr.Add(to),
		(&managedresource.Reconciler{
			TargetClient:                  live,
			Config:                        resourcemanagerconfig.ManagedResourceControllerConfig{SyncPeriod: period, ManagedByLabelValue: new("gardener")},
			ClassFilter:                   filter,
			RequeueAfterOnDeletionPending: new(100 * time.Millisecond),
		}).AddToManager(mgr, mgr, to),
		(&health.Reconciler{
			TargetClient: live,
			Config:       resourcemanagerconfig.HealthControllerConfig{SyncPeriod: period},
			ClassFilter:  filter,
		}).AddToManager(mgr, mgr, to, ""),
		(&progressing.Reconciler{
			TargetClient: live,
			Config:       resourcemanagerconfig.HealthControllerConfig{SyncPeriod: period},
			ClassFilter:  filter,
		}).AddToManager(s.T.Context(), mgr, mgr, to, ""),
	))
	if target == s.Target {
		s.Must((&tokenrequestor.Reconciler{TargetClient: live, Classes: []string{"shoot"}}).AddToManager(mgr, mgr, to))
	}

	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- mgr.Start(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			s.T.Error(err)
		}
	})
	s.T.Cleanup(stop)
	return stop
}
