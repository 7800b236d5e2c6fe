// Package scrub looks after each Machine that no restart has: it follows the
// bootstrap gate, reads the VM, changes it where that can be done live, and
// records why it waits otherwise.
package scrub

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/userdata-scrubber/userdata-scrubber/internal/controller/admission"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/internal/recorder"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

const (
	// workers call no cloud, so a slow account holds none of them.
	workers = 8
	// stoppedPolls is, in poll intervals, how often a VM that someone else has stopped is read.
	stoppedPolls = 30
)

// Controller scrubs the machines of one namespace.
type Controller struct {
	Queue *recorder.Queue

	source       *provider.Source
	recorder     *recorder.Recorder
	candidates   *admission.Candidates
	pollInterval time.Duration
	// lifetime ends with the manager, and carries its logger.
	lifetime context.Context
	// waiters takes one key, which stands for the records of all candidates.
	waiters     *recorder.Queue
	nextRefresh time.Time
	// rewrites bounds how often a record changes from one fleeting reason to another.
	rewrites *rate.Limiter

	mu       sync.Mutex
	machines map[string]*state
	accounts map[cloud.Client]*account
	// wipeWaiters holds the machines that wait for a slot for their node wipe.
	wipeWaiters sets.Set[string]
}

// Add adds the controller to the manager.
func Add(mgr manager.Manager, r *recorder.Recorder, candidates *admission.Candidates, pollInterval time.Duration) (*Controller, error) {
	lifetime, end := context.WithCancel(log.IntoContext(context.Background(), mgr.GetLogger().WithValues("namespace", r.Source.Namespace)))
	c := &Controller{
		source: r.Source, recorder: r, candidates: candidates, pollInterval: pollInterval, lifetime: lifetime,
		rewrites: rate.NewLimiter(rate.Every(rewriteInterval), rewriteBurst),
		machines: map[string]*state{}, accounts: map[cloud.Client]*account{}, wipeWaiters: sets.New[string](),
	}
	var errs [3]error
	c.Queue, errs[0] = r.AddController(mgr, "scrub", workers, c.reconcile)
	c.waiters, errs[1] = r.AddController(mgr, "waiting", 1, c.refreshWaiters)
	errs[2] = mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		<-ctx.Done()
		end()
		return nil
	}))
	return c, errors.Join(errs[:]...)
}

func (c *Controller) reconcile(ctx context.Context, name string) recorder.Result {
	in, ours := c.input(name)
	if c.postpone(name) {
		return recorder.Result{}
	}
	if result, handled := c.nodeWipe(ctx, name, in, ours); handled || !ours {
		return result
	}
	if in.Machine.RecordError != nil {
		log.FromContext(ctx).Error(in.Machine.RecordError, "Leaving the Machine alone, since its record cannot be read")
		return recorder.Result{}
	}
	if in.Flaw != nil && !in.Policy.OptedIn() {
		log.FromContext(ctx).Error(in.Flaw, "An opt-in may be hidden")
	}
	if p, waits := c.waitingPlan(in); waits {
		return c.keepWaiting(in, p)
	}
	c.candidates.Remove(name)
	p := plan.Decide(in)
	if p.Action != plan.Read {
		return c.conclude(in, p)
	}
	connection, err := c.source.Connect(ctx, c.source.Class(in.Machine))
	if err = cmp.Or(err, c.source.Stale()); err != nil {
		return c.fail(in, err)
	}
	c.schedule(connection.Client, in.Machine)
	return recorder.Result{}
}

// input gathers what is known of a machine, and reports whether there is anything for this controller to do about it.
func (c *Controller) input(name string) (in plan.Input, ours bool) {
	m := c.source.Machines.Get(c.source.Key(name))
	_, restarting, _ := c.source.Restarting(name)
	// A write while MCM creates the VM could cost it a conflict, and a deletion needs no comment.
	if m == nil || restarting || m.Deleting || m.Phase == "" && m.ProviderID == "" || !c.source.ControlSynced() || !c.source.Nodes.Synced() {
		c.candidates.Remove(name)
		return in, false
	}
	in = c.source.Input(m, c.source.Clock.Now())
	c.recall(&in)
	return in, true
}

// conclude returns the result of a plan that needs nothing more of the cloud.
func (c *Controller) conclude(in plan.Input, p plan.Plan) recorder.Result {
	c.update(in.Machine, func(s *state) {
		if p.Record.Scrub != nil && !s.dueSince.IsZero() {
			c.recorder.Metrics.ObserveScrub(c.source.Class(in.Machine), in.Now.Sub(s.dueSince))
			s.dueSince = time.Time{}
		}
		if in.VM != nil {
			s.backoff, s.recheckAt = recorder.Backoff{}, time.Time{}
		}
		switch {
		case !p.RetryAt.IsZero():
		case p.Record.Reason == record.VMNotRunning:
			p.RetryAt = in.Now.Add(stoppedPolls * c.pollInterval)
		default:
			p.RetryAt = s.nextRecheck(in, &p.Record)
		}
	})
	return recorder.Result{Machine: in.Machine, Plan: p}
}

// fail records an error of the cloud or of an API server, and backs off.
func (c *Controller) fail(in plan.Input, err error) recorder.Result {
	if errors.Is(err, recorder.ErrStale) || c.lifetime.Err() != nil {
		return recorder.Result{Err: recorder.ErrStale}
	}
	backoff := c.update(in.Machine, func(s *state) { s.backoff = s.backoff.Fail(err, c.source.Clock.Now()) }).backoff
	if backoff.Outcome.State == record.Waiting && plan.OnlyRechecks(in) {
		// A passing error is no news of the VM.
		log.FromContext(c.contextFor(in.Machine)).Info("Could not read a scrubbed VM again", "cause", err.Error())
		return recorder.RetryAt(backoff.RetryAt)
	}
	return backoff.Result(in)
}
