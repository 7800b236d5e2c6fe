package recorder

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	// ReconcileTimeout frees a worker from an API server that does not answer.
	ReconcileTimeout = 2 * time.Minute
	staleRetry       = 50 * time.Millisecond
	// quietFailures is how many passing errors in a row are not worth a record.
	quietFailures = 2
)

// Result is how a reconcile ended. The zero value waits for the next change.
type Result struct {
	// Machine is the view that Plan was made from. Its record is stored or removed if the action says so.
	Machine *view.Machine
	// Plan.RetryAt is when to reconcile again.
	Plan plan.Plan
	// Err is logged, and tried again with a backoff.
	Err error
}

// RetryAt returns a Result that only asks for another reconcile.
func RetryAt(at time.Time) Result { return Result{Plan: plan.Plan{RetryAt: at}} }

// Queue is one controller's queue of Machine names.
type Queue struct {
	workqueue.TypedRateLimitingInterface[string]
	recorder *Recorder
}

// AddController adds a controller to the manager, and returns its queue, which takes names at once.
func (r *Recorder) AddController(mgr manager.Manager, name string, workers int, do func(ctx context.Context, machine string) Result) (*Queue, error) {
	name = Component + "-" + name
	q := &Queue{recorder: r, TypedRateLimitingInterface: workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](staleRetry, 30*time.Second),
		workqueue.TypedRateLimitingQueueConfig[string]{Name: name, Clock: r.Source.Clock})}
	logger := mgr.GetLogger().WithValues("controller", name, "namespace", r.Source.Namespace)
	_, err := controller.NewTyped(name, mgr, controller.TypedOptions[string]{
		MaxConcurrentReconciles: workers,
		ReconciliationTimeout:   ReconcileTimeout,
		NewQueue: func(string, workqueue.TypedRateLimiter[string]) workqueue.TypedRateLimitingInterface[string] {
			return q
		},
		LogConstructor: func(machine *string) logr.Logger {
			if machine == nil || *machine == "" {
				return logger
			}
			return logger.WithValues("machine", *machine)
		},
		Reconciler: reconcile.TypedFunc[string](func(ctx context.Context, machine string) (reconcile.Result, error) {
			return reconcile.Result{}, q.apply(ctx, machine, do(ctx, machine))
		}),
	})
	if err != nil {
		return nil, fmt.Errorf("add the controller %s: %w", name, err)
	}
	return q, nil
}

// Finish carries out the result of work that a reconcile left to another goroutine.
func (q *Queue) Finish(ctx context.Context, machine string, result Result) {
	if err := q.apply(ctx, machine, result); err != nil {
		log.FromContext(ctx).Error(err, "Trying again")
		q.AddRateLimited(machine)
	}
}

// apply stores the result, and queues what it asks for. It returns an error that calls for a backoff.
func (q *Queue) apply(ctx context.Context, machine string, result Result) error {
	p, err := result.Plan, result.Err
	switch {
	case err != nil:
	case p.Action == plan.Forget:
		err = q.recorder.patch(ctx, result.Machine, nil, nil, nil)
	case p.Action == plan.Report || p.Action == plan.DryRun:
		err = q.recorder.Store(ctx, result.Machine, p.Record)
	}
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
	case errors.Is(err, ErrStale):
		q.AddAfter(machine, staleRetry)
	case err != nil:
		return err
	case !p.RetryAt.IsZero():
		q.AddAfter(machine, p.RetryAt.Sub(q.recorder.Source.Clock.Now()))
	}
	return nil
}

// Backoff counts the failures in a row of one thing that is tried again.
type Backoff struct {
	Failures int
	// Outcome is what to record. It is zero while the error is not worth that.
	Outcome record.Outcome
	RetryAt time.Time
}

// Fail returns the backoff after a further error.
func (b Backoff) Fail(err error, now time.Time) Backoff {
	return b.After(plan.Failure(err), cloud.RetryAfter(err), now)
}

// After returns the backoff after a further failure with that outcome.
func (b Backoff) After(outcome record.Outcome, atLeast time.Duration, now time.Time) Backoff {
	b.Failures++
	b.Outcome = outcome
	first, longest := 5*time.Second, 10*time.Minute
	if b.Outcome.State == record.Waiting {
		if first, longest = 200*time.Millisecond, time.Minute; b.Failures <= quietFailures && atLeast < longest {
			b.Outcome = record.Outcome{}
		}
	}
	wait := max(atLeast, min(first<<min(b.Failures-1, 10), longest))
	b.RetryAt = now.Add(wait + rand.N(wait/8)) // so that a pool does not come back all at once
	return b
}

// Result returns the result of a reconcile that has met the backoff's error.
func (b Backoff) Result(in plan.Input) Result {
	if b.Outcome.IsZero() {
		return RetryAt(b.RetryAt)
	}
	return Result{Machine: in.Machine, Plan: plan.Plan{Action: plan.Report, Record: in.Conclude(b.Outcome), RetryAt: b.RetryAt}}
}
