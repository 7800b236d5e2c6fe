// Package controller adds userdata-scrubber's controllers to a controller-runtime manager.
package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/userdata-scrubber/userdata-scrubber/internal/controller/admission"
	"github.com/userdata-scrubber/userdata-scrubber/internal/controller/restart"
	"github.com/userdata-scrubber/userdata-scrubber/internal/controller/scrub"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cycle"
	"github.com/userdata-scrubber/userdata-scrubber/internal/recorder"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

const (
	// Name is the controller's name in logs and Events, and that of its Lease.
	Name = recorder.Component
	// DefaultPollInterval is the PollInterval of zero Options.
	DefaultPollInterval = 2 * time.Second

	startTimeout = 10 * time.Second
)

// Metrics is a Prometheus collector. Its ObserveCall is the cloud.Observer to give the drivers.
type Metrics = recorder.Metrics

// NewMetrics makes the collector, for the caller to register.
func NewMetrics() *Metrics { return recorder.NewMetrics() }

// Options are the settings beyond the Source's. The zero value has the defaults.
type Options struct {
	// PollInterval is how often a restart looks at its drain, its VM or its node.
	PollInterval time.Duration
	// Self is the pod that the process runs in, if any, which is evicted last.
	Self types.NamespacedName
	// Metrics may be nil.
	Metrics *Metrics
}

// Validate names an option that is wrong, by the flag of `run` that sets it.
func (o Options) Validate() error {
	if o.PollInterval < 0 || o.PollInterval > cycle.MaxPollInterval {
		return fmt.Errorf("--restart-poll-interval must be positive, and at most %s", cycle.MaxPollInterval)
	}
	return nil
}

// Controller scrubs the machines of one namespace.
type Controller struct{ restart *restart.Controller }

// Add checks the options and that the control cluster can be used, and adds the controllers
// to the manager. They work only while it leads. Once it has stopped, for any reason, call Finish.
func Add(ctx context.Context, mgr manager.Manager, source *provider.Source, options Options) (*Controller, error) {
	if mgr == nil || source == nil || source.Clock == nil || source.Target == nil || source.Namespace == "" {
		return nil, errors.New("a manager is needed, and a source that provider.New has made")
	}
	if err := cmp.Or(options.Validate(), source.Settings.Normalize()); err != nil {
		return nil, err
	}
	source.Settings.Self = options.Self
	w := &watcher{source: source, informers: source.Informers(), byNode: map[string][]string{}}
	if err := w.probe(ctx); err != nil {
		return nil, err
	}
	r, poll := &recorder.Recorder{Source: source, Metrics: cmp.Or(options.Metrics, NewMetrics())}, cmp.Or(options.PollInterval, DefaultPollInterval)
	r.Metrics.Cover(source)

	var err error
	if w.restart, err = restart.Add(mgr, r, poll); err != nil {
		return nil, err
	}
	if w.admission, err = admission.Add(mgr, r, poll); err != nil {
		return nil, err
	}
	if w.scrub, err = scrub.Add(mgr, r, w.admission.Candidates, poll); err != nil {
		return nil, err
	}
	publish := func(ctx context.Context, _ string) recorder.Result { return recorder.Result{Err: source.Publish(ctx)} }
	if w.settings, err = r.AddController(mgr, "settings", 1, publish); err != nil {
		return nil, err
	}
	w.admission.Reading, w.admission.Candidates.OnChange = w.scrub.Reading, w.scrub.Queue.Add
	return &Controller{w.restart}, mgr.Add(w)
}

// Finish starts every VM that this process has stopped, and returns once they run or ctx ends.
// It writes to no API server: the next leader may be unable to take over, as when the control cluster is away.
func (c *Controller) Finish(ctx context.Context) { c.restart.Finish(ctx) }
