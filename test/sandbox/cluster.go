package sandbox

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	mcmcrds "github.com/gardener/machine-controller-manager/kubernetes"
	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// ClusterOptions shape the clusters. The zero value gives two bare API servers.
type ClusterOptions struct {
	// Single makes one cluster both control and target.
	Single bool
	// Controllers runs kube-controller-manager on the target: disruption, node
	// lifecycle, taint eviction and the workloads. It collects no garbage by
	// owner, so that a test can give a pod an owner that does not exist.
	Controllers bool
	// NodeGrace is how long it lets a silent node be Ready; 20 s by default.
	NodeGrace time.Duration
	// Scheduler runs kube-scheduler on the target.
	Scheduler bool
	// APIServerFlags are added for both API servers.
	APIServerFlags []string
}

// Clusters is a control and a target cluster, which any number of Envs can share.
type Clusters struct {
	Control, Target *Cluster
}

// Cluster is an etcd and a kube-apiserver with RBAC, on loopback.
type Cluster struct {
	// Config, Client, Clientset and the file Kubeconfig are an administrator's, uncached and with no proxy.
	Config     *rest.Config
	Client     client.WithWatch
	Clientset  kubernetes.Interface
	Kubeconfig string

	options   ClusterOptions
	dir       string
	processes []*Process

	// tenants holds the namespaces of the Envs that have not been vacated.
	tenants sync.Map

	watchOnce sync.Once
	nodes     *nodeWatch
}

// StartClusters starts the clusters, with MCM's CRDs in the control cluster only.
func StartClusters(ctx context.Context, options ClusterOptions) (*Clusters, error) {
	log.SetLogger(logr.Discard()) // no effect if the caller has set one
	if options.NodeGrace == 0 {
		options.NodeGrace = 20 * time.Second
	}
	target := &Cluster{options: options}
	clusters := &Clusters{Control: target, Target: target}
	var group errgroup.Group
	group.Go(func() error { return target.start(ctx) })
	if !options.Single {
		clusters.Control = &Cluster{options: ClusterOptions{APIServerFlags: options.APIServerFlags}}
		group.Go(func() error { return clusters.Control.start(ctx) })
	}
	err := group.Wait()
	if err == nil {
		err = clusters.Control.InstallCRDs(mcmcrds.CRDs...)
	}
	if err != nil {
		clusters.Close()
		return nil, err
	}
	return clusters, nil
}

// Single is a view in which the control cluster is the target too.
func (c *Clusters) Single() *Clusters { return &Clusters{Control: c.Control, Target: c.Control} }

// Close ends every process and removes the data.
func (c *Clusters) Close() {
	c.Target.close()
	c.Control.close()
}

// InstallCRDs returns once the CRDs are served.
func (c *Cluster) InstallCRDs(crds ...*apiextensionsv1.CustomResourceDefinition) error {
	options := envtest.CRDInstallOptions{MaxTime: Patience}
	for _, crd := range crds {
		options.CRDs = append(options.CRDs, crd.DeepCopy())
	}
	_, err := envtest.InstallCRDs(c.Config, options)
	return err
}

func (c *Cluster) start(ctx context.Context) (err error) {
	if c.dir, err = os.MkdirTemp("", "sandbox-cluster-"); err != nil {
		return err
	}
	if err := c.startAPIServer(ctx); err != nil {
		return err
	}
	scheme := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	utilruntime.Must(apiextensionsv1.AddToScheme(scheme))
	utilruntime.Must(machinev1.AddToScheme(scheme))
	if c.Client, err = client.NewWithWatch(c.Config, client.Options{Scheme: scheme}); err != nil {
		return err
	}
	if c.Kubeconfig, err = c.WriteKubeconfig(c.Config); err != nil {
		return err
	}
	return c.startControllers()
}

func (c *Cluster) run(tool string, args ...string) error {
	program, err := Tool(tool)
	if err != nil {
		return err
	}
	process, err := StartProcess(exec.Command(program, args...))
	if err != nil {
		return fmt.Errorf("start %s: %w", tool, err)
	}
	c.processes = append(c.processes, process)
	return nil
}

// alive fails if one of the processes has ended.
func alive(processes []*Process) error {
	for _, process := range processes {
		if process.Exited() {
			return Final(fmt.Errorf("a process of the sandbox has ended; %s", process.Tail(20)))
		}
	}
	return nil
}

func (c *Cluster) close() {
	if c.nodes != nil {
		c.nodes.stop()
	}
	for _, process := range slices.Backward(c.processes) {
		process.Kill()
	}
	_ = os.RemoveAll(c.dir) // a leftover temporary folder harms nobody
}
