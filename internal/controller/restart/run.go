package restart

import (
	"context"
	"fmt"
	"time"

	mcm "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cycle"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	// shortTimeout bounds a request to an API server while the VM may be stopped, and longTimeout one at other times.
	shortTimeout = 2 * time.Second
	longTimeout  = 30 * time.Second
	// checkTimeout bounds each check before a stop is sent again, as the first may have worked.
	checkTimeout = 5 * time.Second
)

// run is one restart, with what one effect leaves for the next.
type run struct {
	*Controller
	name string
	// entry is as it was adopted. Its progress is in state.
	entry ledger.Entry
	state cycle.State
	seen  sighting

	// replacement is what the last observation wanted, node what the last Review read, and vm what Examine read for it.
	replacement []byte
	node        *corev1.Node
	vm          *plan.Observation
	// blockedBy is the workload that the last pass of the drain waited for.
	blockedBy record.Workload
	// marks are the last that could be read, in case someone spoils the annotation.
	marks *record.Marks
	// proven holds the last credentials that worked.
	proven cloud.Switch
}

func (r *run) loop(logger logr.Logger) {
	leading, finishing := log.IntoContext(r.leading, logger), log.IntoContext(r.finishing, logger)
	var reply cycle.Reply
	for told := false; finishing.Err() == nil; {
		var effect cycle.Effect
		observed := r.observe(reply)
		if r.state, effect = r.timing.Next(r.state, observed, r.source.Clock.Now()); effect == cycle.Done {
			return
		}
		if observed.Exiting && r.state.MaybeDown() && !told {
			logger.Info("Starting a stopped VM before exiting")
			told = true
		}
		if reply = r.do(leading, finishing, effect); reply.Err != nil && leading.Err() == nil {
			logger.Info("Restart will try again", "step", r.state.Step, "cause", reply.Err.Error())
		}
	}
}

// do carries out one effect. Those that a start depends on outlast the process's lead.
func (r *run) do(leading, finishing context.Context, effect cycle.Effect) (reply cycle.Reply) {
	timeout := longTimeout
	switch down := r.state.MaybeDown(); {
	case down && (effect == cycle.Save || effect == cycle.SaveAndWait):
		timeout = shortTimeout
	case down:
		timeout = checkTimeout
	}
	ctx, cancel := context.WithTimeout(leading, timeout)
	defer cancel()
	switch effect {
	case cycle.Wait:
		r.sleep()
	case cycle.SaveAndWait:
		reply.Err = r.save(ctx)
		r.sleep()
	case cycle.Save:
		reply.Err = r.save(ctx)
	case cycle.Review, cycle.ReviewCached:
		return r.review(ctx, effect == cycle.Review)
	case cycle.Mark:
		return r.mark(ctx)
	case cycle.Evict, cycle.CheckDrain:
		return r.drain(ctx, effect == cycle.Evict)
	case cycle.Exclude:
		return r.exclude(ctx)
	case cycle.Examine:
		return r.examine(ctx)
	case cycle.ReadNode:
		return r.readNode(finishing)
	case cycle.Unmark:
		reply.Err = r.unmarkNode(ctx)
	case cycle.Conclude:
		reply.Err = r.conclude(ctx)
	case cycle.Stop, cycle.ReadPower, cycle.Write, cycle.ReadBack, cycle.Start:
		return r.callCloud(finishing, effect)
	default:
		reply.Err = fmt.Errorf("effect %d is unknown", effect)
	}
	return reply
}

// sleep waits for the poll interval. A process that begins to exit does not wait it out.
func (r *run) sleep() {
	interrupt := r.leading
	if interrupt.Err() != nil {
		interrupt = r.finishing
	}
	select {
	case <-r.source.Clock.After(r.timing.PollInterval):
	case <-interrupt.Done():
	}
}

// machine returns the Machine, or nil if it is gone or has another VM now.
func (r *run) machine() *view.Machine {
	if m := r.source.Machines.Get(r.source.Key(r.name)); m != nil && m.ProviderID == r.entry.Instance {
		return m
	}
	return nil
}

func (r *run) input(m *view.Machine) plan.Input { return r.source.Input(m, r.source.Clock.Now()) }

func (r *run) sighting() sighting {
	r.mu.Lock()
	defer r.mu.Unlock()
	seen := r.seen
	r.seen.peakReplicas = 0
	return seen
}

func (r *run) observe(reply cycle.Reply) cycle.Observation {
	m, seen := r.machine(), r.sighting()
	o := cycle.Observation{Reply: reply, Exiting: r.leading.Err() != nil}
	o.Machine = cycle.Machine{Exists: m != nil, Failed: seen.failed, Missed: seen.missed, Peak: seen.peakReplicas}
	if node := r.source.Node(r.state.Node); node != nil {
		o.Node = cycle.Node{BootID: node.BootID, NotReady: !node.Ready}
	}
	if m == nil {
		if m = seen.last; m == nil {
			return o
		}
	}
	in := r.input(m)
	o.Machine.Seen = true
	o.Machine.Failed = seen.failed || m.Phase == mcm.MachineFailed
	o.Machine.Deleting, o.Machine.Away, o.Machine.HealthTimeout = m.Deleting, m.Phase == mcm.MachineUnknown, m.HealthTimeout
	o.Machine.Retired = in.DeletionMark() != ""
	if d := in.Deployment; d != nil {
		o.Machine.Replicas, o.Machine.Retired = d.Replicas, o.Machine.Retired || d.Class != "" && d.Class != m.Class
	}
	r.replacement = []byte(in.Policy.Replacement)
	o.Want, o.MayWrite = plan.Digest(r.replacement), o.Machine.Exists && in.Policy.Err == nil && in.Policy.Mode == policy.Enforce && !in.DryRun
	return o
}
