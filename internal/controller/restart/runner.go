// Package restart takes a machine through cordon, drain, stop, write, start and
// undo. Three rules outrank all else: a VM that we stopped gets started, only
// our own marks are undone, and one bad restart halts its pool.
package restart

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/drain"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

// MaxPollInterval keeps a start's retries within 30 s of each other, even when calls hang.
const MaxPollInterval = 5 * time.Second

// Runner drives the restarts of one namespace. Calls for one machine must not overlap.
type Runner struct {
	Source  *provider.Source
	Drainer drain.Drainer
	// Store writes a record, and fails if the Machine is no longer as the view shows it.
	Store func(context.Context, *view.Machine, record.Record) error
	Fleet func() *plan.Fleet

	DrainTimeout time.Duration
	PollInterval time.Duration

	mu     sync.Mutex
	cycles map[string]*cycle
}

// Begin takes a place in the ledger for a machine whose plan says Restart, and
// reports whether it got one. Advance does the rest.
func (r *Runner) Begin(ctx context.Context, in plan.Input) (admitted bool, err error) {
	m := in.Machine
	entry := ledger.Entry{Pool: m.Pool(), Class: m.Class, Instance: m.ProviderID, Restart: record.Restart{
		Step: record.Cordon, Node: m.Node, BootID: in.Node.BootID, LaunchedAt: in.VM.Status.LaunchedAt.UTC(), BeganAt: record.Stamp(in.Now),
	}}
	err = r.Source.UpdateLedger(ctx, func(l *ledger.Ledger) {
		// The plan saw a cached ledger. This one is what the write is conditional on.
		in.Ledger = l
		_, listed := l.Restarts[m.Name]
		if admitted = !listed && plan.Decide(in).Action == plan.Restart; admitted {
			l.Restarts[m.Name] = entry
		}
	})
	if err != nil || !admitted {
		return false, err
	}
	r.add(&cycle{Runner: r, name: m.Name, Entry: entry, listed: &entry, vm: in.VM, seen: sighting{last: m}})
	return true, nil
}

// Owns reports whether a restart of the machine is under way, by any account of it.
func (r *Runner) Owns(name string) bool {
	_, found := r.stored(name)
	return found || r.cycle(name) != nil
}

// Advance takes a restart as far as it can go without waiting. It reports whether the restart has ended.
func (r *Runner) Advance(ctx context.Context, name string) (ended bool) {
	c := r.cycle(name)
	if c == nil {
		if c = r.adopt(name); c == nil {
			return true
		}
	}
	if !c.pass(ctx, false) {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.cycles, name)
	return true
}

// Finish returns when every VM that this process may have stopped runs again.
// It is for a process that is ending, and writes to no API server: the next
// leader may be unable to take over, as when the control cluster is away.
func (r *Runner) Finish(ctx context.Context) {
	r.mu.Lock()
	cycles := slices.Collect(maps.Values(r.cycles))
	r.mu.Unlock()
	var group sync.WaitGroup
	for _, c := range cycles {
		group.Go(func() {
			ctx := log.IntoContext(ctx, log.FromContext(ctx).WithValues("machine", c.name))
			for told := false; !c.pass(ctx, true) && cloud.Sleep(ctx, r.PollInterval); told = true {
				if !told {
					log.FromContext(ctx).Info("Starting a stopped VM before exiting")
				}
			}
		})
	}
	group.Wait()
}

// stored finds a restart in the ledger, which is written first, or else in the Machine's record.
func (r *Runner) stored(name string) (c *cycle, found bool) {
	if l, _ := r.Source.Ledger(); l != nil {
		if entry, listed := l.Restarts[name]; listed {
			return &cycle{Entry: entry, listed: &entry}, true
		}
	}
	m := r.Source.Machines.Get(r.Source.Key(name))
	if m == nil || !m.OwnRecord().UnderWay() {
		return nil, false
	}
	return &cycle{Entry: ledger.Entry{Pool: m.Pool(), Class: m.Class, Instance: m.ProviderID, Restart: *m.Record.Restart}}, true
}

// adopt takes over a restart that another process began.
func (r *Runner) adopt(name string) *cycle {
	c, found := r.stored(name)
	if !found {
		return nil
	}
	c.Runner, c.name, c.adoptedAt = r, name, time.Now()
	if !c.StopAt.IsZero() {
		// The intent to stop is all that we know, and it counts as a stop.
		c.maybeStopped, c.doubtSince = true, time.Now()
	}
	if m := c.machine(); m != nil && !m.Deleting {
		c.seen.last = m
	} else {
		c.seen = sighting{last: m, missed: true}
	}
	if c.listed == nil && !c.afterStop() {
		// It holds no place, so it may be an old record that a migration brought back.
		c.giveUp(abandoned("the ledger does not list it"))
	}
	r.add(c)
	return c
}

func (r *Runner) cycle(name string) *cycle {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.cycles[name]
}

func (r *Runner) add(c *cycle) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cycles == nil {
		r.cycles = map[string]*cycle{}
	}
	r.cycles[c.name] = c
}
