// Package restart carries out the restarts that the ledger lists. Package cycle
// decides each step; this one observes, and does the I/O.
package restart

import (
	"context"
	"errors"
	"sync"
	"time"

	mcm "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cycle"
	"github.com/userdata-scrubber/userdata-scrubber/internal/recorder"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

// Controller gives each restart a goroutine of its own, so that a start never waits for a worker.
type Controller struct {
	source   *provider.Source
	recorder *recorder.Recorder
	timing   cycle.Timing
	// Queue takes the machines that may have a restart to adopt, and Cleanup those that an ended one may have left something on.
	Queue, Cleanup *recorder.Queue

	// leading ends when the process does. Starts go on until finishing ends too.
	leading, finishing context.Context
	exit, abort        context.CancelFunc
	running            sync.WaitGroup

	// excluding lets one node at a time leave the load balancers.
	excluding sync.Mutex

	mu   sync.Mutex
	runs map[string]*run
}

// Add adds the controller to the manager.
func Add(mgr manager.Manager, r *recorder.Recorder, pollInterval time.Duration) (*Controller, error) {
	s := r.Source.Settings
	c := &Controller{
		source: r.Source, recorder: r, runs: map[string]*run{},
		timing: cycle.Timing{DrainTimeout: s.DrainTimeout, RestartTimeout: s.RestartTimeout, BalancerDelay: s.BalancerDelay, PollInterval: pollInterval},
	}
	c.finishing, c.abort = context.WithCancel(context.Background())
	c.leading, c.exit = context.WithCancel(c.finishing)
	var errs [3]error
	c.Queue, errs[0] = r.AddController(mgr, "restart", 1, c.reconcile)
	c.Cleanup, errs[1] = r.AddController(mgr, "cleanup", 2, c.cleanUp)
	errs[2] = mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		<-ctx.Done()
		c.exit()
		return nil
	}))
	return c, errors.Join(errs[:]...)
}

// reconcile adopts a restart, whether this process admitted it or another. It does no I/O.
func (c *Controller) reconcile(ctx context.Context, name string) recorder.Result {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.runs[name] != nil || c.leading.Err() != nil || !c.source.ControlSynced() {
		return recorder.Result{}
	}
	entry, found, listed := c.source.Restarting(name)
	if !found {
		return recorder.Result{}
	}
	r := &run{Controller: c, name: name, entry: entry, state: cycle.Adopt(entry.Restart, listed, c.source.Clock.Now())}
	r.seen.last = r.machine()
	r.seen.missed = r.seen.last == nil || r.seen.last.Deleting
	c.runs[name] = r
	c.running.Go(func() {
		r.loop(log.FromContext(ctx))
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.runs, name)
		c.Queue.Add(name) // the next restart may have been listed already
		c.Cleanup.Add(name)
	})
	return recorder.Result{}
}

// Finish returns when every VM that this process may have stopped runs again, or ctx ends.
func (c *Controller) Finish(ctx context.Context) {
	defer context.AfterFunc(ctx, c.abort)()
	c.mu.Lock()
	c.exit()
	c.mu.Unlock()
	c.running.Wait()
}

// sighting is what the watches have shown between two observations. Controller.mu guards it.
type sighting struct {
	last           *view.Machine
	failed, missed bool
	peakReplicas   int32
}

// MachineChanged must be told of each new view of a Machine.
func (c *Controller) MachineChanged(m *view.Machine) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r := c.runs[m.Name]; r != nil && m.ProviderID == r.entry.Instance {
		r.seen.last, r.seen.failed = m, r.seen.failed || m.Phase == mcm.MachineFailed
	}
	if m.OwnRecord().UnderWay() {
		c.Queue.Add(m.Name)
	}
}

// DeploymentChanged must be told of each new view of a MachineDeployment.
func (c *Controller) DeploymentChanged(d *view.Deployment) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.runs {
		if r.seen.last == nil {
			continue
		}
		if own := c.source.Deployment(r.seen.last); own != nil && own.Name == d.Name {
			r.seen.peakReplicas = max(r.seen.peakReplicas, d.Replicas)
		}
	}
}
