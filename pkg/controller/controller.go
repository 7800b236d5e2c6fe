// Package controller watches Machines and their Nodes, and carries out the plan.
package controller

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/userdata-scrubber/userdata-scrubber/internal/controller/restart"
	"github.com/userdata-scrubber/userdata-scrubber/internal/drain"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

// Name is the controller's name in logs, metrics and Events, and that of its Lease.
const Name = "userdata-scrubber"

const (
	// workers is more than the lanes can occupy, so that some are always free for a restart.
	workers      = 64
	startTimeout = 10 * time.Second
)

// Options are the settings beyond the Source's.
type Options struct {
	DrainTimeout time.Duration
	// PollInterval is how often a restart looks at its drain, its VM or its node.
	PollInterval time.Duration
	// Self is the pod that the process runs in, if any, which is evicted last.
	Self    types.NamespacedName
	Metrics *Metrics
}

// Controller scrubs the machines of one namespace.
type Controller struct {
	source    *provider.Source
	informers provider.Informers
	options   Options
	restarts  *restart.Runner
	lanes     lanes

	// queue and lifetime are set when the controller starts, before any event.
	queue    priorityqueue.PriorityQueue[string]
	lifetime context.Context

	mu       sync.Mutex
	machines map[string]*memory
	// byNode names the Machines that claim each Node.
	byNode map[string][]string
	// fleet is nil when it is out of date.
	fleet *plan.Fleet
	line  line
}

// Add checks that the control cluster can be used, and adds the controller to
// the manager. Once the manager has stopped, for any reason, call Finish.
func Add(ctx context.Context, mgr manager.Manager, src *provider.Source, options Options) (*Controller, error) {
	c := &Controller{source: src, informers: src.Informers(), options: options, machines: map[string]*memory{}, byNode: map[string][]string{}}
	c.lanes.wake = func(name string) { c.enqueue(name, soon) }
	c.restarts = &restart.Runner{
		Source:       src,
		Drainer:      drain.Drainer{Target: src.Target, Self: options.Self},
		Store:        c.store,
		Fleet:        c.currentFleet,
		DrainTimeout: options.DrainTimeout,
		PollInterval: options.PollInterval,
	}
	if err := c.probe(ctx); err != nil {
		return nil, err
	}
	options.Metrics.source.Store(src)

	logger := mgr.GetLogger().WithValues("controller", Name, "namespace", src.Namespace)
	inner, err := controller.NewTyped(Name, mgr, controller.TypedOptions[string]{
		Reconciler:              c,
		MaxConcurrentReconciles: workers,
		UsePriorityQueue:        new(true),
		RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[string](50*time.Millisecond, 30*time.Second),
		LogConstructor: func(name *string) logr.Logger {
			if name == nil || *name == admission {
				return logger
			}
			return logger.WithValues("machine", *name)
		},
	})
	if err != nil {
		return nil, fmt.Errorf("add the controller: %w", err)
	}
	return c, inner.Watch(source.TypedFunc[string](c.watch))
}

// Finish starts every VM that this process has stopped, and returns once they run or ctx ends.
func (c *Controller) Finish(ctx context.Context) { c.restarts.Finish(ctx) }

func (c *Controller) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	f := c.informers
	for _, probe := range []func(context.Context) error{f.Machines.Probe, f.Classes.Probe, f.Deployments.Probe, f.Secrets.Probe, f.Ledgers.Probe} {
		if err := probe(ctx); err != nil {
			return c.source.ControlError(err)
		}
	}
	return nil
}

// errStale means that the Machine changed under a decision, which must be made again.
var errStale = errors.New("the Machine has changed")
