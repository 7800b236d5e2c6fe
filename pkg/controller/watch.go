package controller

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/controller/admission"
	"github.com/userdata-scrubber/userdata-scrubber/internal/controller/restart"
	"github.com/userdata-scrubber/userdata-scrubber/internal/controller/scrub"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/recorder"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

// watcher keeps the stores current, and tells each controller of the changes that concern it.
type watcher struct {
	source    *provider.Source
	informers provider.Informers
	scrub     *scrub.Controller
	admission *admission.Controller
	restart   *restart.Controller
	// settings takes one key, which asks for them to be published.
	settings *recorder.Queue

	mu sync.Mutex
	// byNode names the Machines that claim each Node.
	byNode map[string][]string
}

func (w *watcher) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	i := w.informers
	for _, probe := range []func(context.Context) error{i.Machines.Probe, i.Classes.Probe, i.Deployments.Probe, i.Secrets.Probe, i.Ledgers.Probe} {
		if err := probe(ctx); err != nil {
			return w.source.ControlError(err)
		}
	}
	return nil
}

// Start runs only in the leader, whose first lists are therefore later than anything that the one before it wrote.
func (w *watcher) Start(ctx context.Context) error {
	s, i := w.source, w.informers
	s.Machines.OnChange, s.Machines.OnSync = w.machineChanged, w.resync
	s.Classes.OnChange, s.Classes.OnSync = w.classChanged, w.resync
	s.Deployments.OnChange, s.Deployments.OnSync = w.deploymentChanged, w.resync
	s.Sets.OnSync = w.resync
	s.Secrets.OnChange, s.Secrets.OnSync = w.secretChanged, w.resync
	s.Ledgers.OnChange, s.Ledgers.OnSync = w.ledgerChanged, w.resync
	s.Nodes.OnChange, s.Nodes.OnSync = w.nodeChanged, w.nodesListed
	go i.Machines.Run(ctx, &s.Machines)
	go i.Classes.Run(ctx, &s.Classes)
	go i.Sets.Run(ctx, &s.Sets)
	go i.Deployments.Run(ctx, &s.Deployments)
	go i.Secrets.Run(ctx, &s.Secrets)
	go i.Ledgers.Run(ctx, &s.Ledgers)
	go i.Nodes.Run(ctx, &s.Nodes)
	return nil
}

// resync queues everything. Restarts do not wait for the target cluster, since a stopped VM cannot.
func (w *watcher) resync() {
	if !w.source.ControlSynced() {
		return
	}
	w.ledgerChanged(nil, w.source.Ledgers.Get(w.source.Key(ledger.Name)))
	for _, m := range w.source.Machines.All() {
		w.restart.MachineChanged(m)
		w.enqueue(m.Name)
	}
}

// nodesListed starts every settle time anew, since a taint may have come and gone unseen.
func (w *watcher) nodesListed() {
	for _, m := range w.source.Machines.All() {
		w.scrub.Unsettle(m.Name)
	}
	w.resync()
}

// enqueue queues a machine, unless resync is still to queue them all.
func (w *watcher) enqueue(name string) {
	m := w.source.Machines.Get(w.source.Key(name))
	if m == nil || !w.source.Nodes.Synced() || !w.source.ControlSynced() {
		return
	}
	w.scrub.Queue.Add(name)
	if w.restart.NeedsCleanup(m) {
		w.restart.Cleanup.Add(name)
	}
}

// reconsider follows a change that may hold any restart back, or let one go.
func (w *watcher) reconsider() {
	w.admission.Reconsider()
	w.scrub.RefreshWaiters()
}

func (w *watcher) machineChanged(before, after *view.Machine) {
	name := cmp.Or(after, before).Name
	w.index(before, after)
	if after != nil {
		w.restart.MachineChanged(after)
	}
	switch {
	case before == nil:
	case after == nil || after.ProviderID != before.ProviderID || after.UID != before.UID:
		w.scrub.Forget(name)
	case after.Phase != before.Phase || after.Node != before.Node:
		w.scrub.Unsettle(name)
	}
	w.source.MachineChanged(name)
	w.enqueue(name)
	w.reconsider()
}

func (w *watcher) index(before, after *view.Machine) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if before != nil {
		w.byNode[before.Node] = slices.DeleteFunc(w.byNode[before.Node], func(name string) bool { return name == before.Name })
		if len(w.byNode[before.Node]) == 0 {
			delete(w.byNode, before.Node)
		}
	}
	if after != nil {
		w.byNode[after.Node] = append(w.byNode[after.Node], after.Name)
	}
}

func (w *watcher) nodeChanged(before, after *view.Node) {
	broken := after == nil || before == nil || after.BootID != before.BootID || after.ProviderID != before.ProviderID ||
		!after.HasAgentAnnotation || !w.source.Settings.Gate.Up(after)
	w.source.NodeChanged(cmp.Or(after, before).Name)
	w.mu.Lock()
	names := slices.Clone(w.byNode[cmp.Or(after, before).Name])
	w.mu.Unlock()
	for _, name := range names {
		w.source.MachineChanged(name)
		if before != nil && after != nil && after.BootID != before.BootID {
			w.scrub.Booted(name)
		}
		if broken {
			w.scrub.Unsettle(name)
		}
		w.enqueue(name)
	}
	w.reconsider()
}

func (w *watcher) classChanged(before, after *view.Class) {
	if !w.source.ControlSynced() {
		return
	}
	for _, m := range w.source.Machines.All() {
		if m.Class == cmp.Or(after, before).Name {
			w.scrub.Retry(m.Name)
		}
	}
	w.reconsider()
}

func (w *watcher) deploymentChanged(before, after *view.Deployment) {
	if after != nil {
		w.restart.DeploymentChanged(after)
	}
	if name := cmp.Or(after, before).Name; before == nil || after == nil || !before.SameSettings(after) {
		for _, m := range w.source.Machines.All() {
			if m.Deployment == name {
				w.enqueue(m.Name)
			}
		}
	}
	w.reconsider()
}

func (w *watcher) secretChanged(before, after *provider.SecretVersion) {
	for _, class := range w.source.Classes.All() {
		if slices.Contains(class.Secrets, cmp.Or(after, before).NamespacedName) {
			w.classChanged(class, class)
		}
	}
}

func (w *watcher) ledgerChanged(before, after *provider.StoredLedger) {
	was, is := ledgerOf(before), ledgerOf(after)
	// Not on any difference, or two controllers without a Lease would overwrite each other for ever.
	if was.Controller == nil || is.Controller == nil {
		w.settings.Add("")
	}
	for name := range is.Restarts {
		if _, known := was.Restarts[name]; !known {
			w.restart.Queue.Add(name)
		}
	}
	for name := range was.Restarts {
		if _, still := is.Restarts[name]; !still {
			w.enqueue(name)
		}
	}
	for name := range is.Wipes {
		if _, known := was.Wipes[name]; !known {
			w.scrub.Queue.Add(name) // even if its Machine has gone
		}
	}
	for name, halt := range was.Halts {
		if now, still := is.Halts[name]; !still || now.HoldsSlot != halt.HoldsSlot {
			w.enqueue(name)
		}
	}
	if !maps.Equal(was.Pauses, is.Pauses) {
		for _, m := range w.source.Machines.All() {
			w.enqueue(m.Name)
		}
	}
	w.reconsider()
}

func ledgerOf(stored *provider.StoredLedger) *ledger.Ledger {
	if stored == nil || stored.Ledger == nil {
		return &ledger.Ledger{}
	}
	return stored.Ledger
}
