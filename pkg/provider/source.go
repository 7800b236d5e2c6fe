// Package provider turns MCM's objects into what the plan needs: a Machine's
// class, pool, policy and Node, and a client for its cloud.
package provider

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"

	"github.com/userdata-scrubber/userdata-scrubber/internal/bootstrap"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// Source holds the views of one namespace, or of all, and answers from them.
// Fill its stores once from Informers, or keep them cached.
type Source struct {
	// Target is nil where there is none, as in an audit of a whole seed.
	Control, Target *cluster.Client
	// Namespace is empty for all.
	Namespace string
	Drivers   []cloud.Driver
	// Defaults are the annotations that --default gives.
	Defaults map[string]string
	Settings Settings
	// Override, if set, applies a report's own flags to the settings that Adopt finds.
	Override func(*Settings)
	Clock    clock.WithTickerAndDelayedExecution

	Machines    cluster.Store[view.Machine]
	Classes     cluster.Store[view.Class]
	Sets        cluster.Store[view.Set]
	Deployments cluster.Store[view.Deployment]
	Nodes       cluster.Store[view.Node]
	// Secrets holds names and versions only. While it is not synced, each Secret is fetched once.
	Secrets cluster.Store[SecretVersion]
	Ledgers cluster.Store[StoredLedger]

	adopted     map[string]published
	connections connections
	fleet       fleetCache
	// ledgerTurn is held for each update of the ledger, since two at once would only make one of them conflict.
	ledgerTurn chan struct{}
}

// Key names an object of the Source's namespace.
func (s *Source) Key(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: s.Namespace, Name: name}
}

// Node returns the view of a Node, or nil.
func (s *Source) Node(name string) *view.Node { return s.Nodes.Get(types.NamespacedName{Name: name}) }

// Class returns the Machine's class, or nil.
func (s *Source) Class(m *view.Machine) *view.Class {
	return s.Classes.Get(types.NamespacedName{Namespace: m.Namespace, Name: m.Class})
}

// Deployment returns the Machine's MachineDeployment, or nil.
func (s *Source) Deployment(m *view.Machine) *view.Deployment {
	return s.Deployments.Get(types.NamespacedName{Namespace: m.Namespace, Name: m.Deployment})
}

func (s *Source) link(m *view.Machine) *view.Machine {
	return m.Linked(s.Sets.Get(types.NamespacedName{Namespace: m.Namespace, Name: m.Set}))
}

// Input gathers what the stores know of a Machine. The caller adds the VM, the fleet and the drain.
func (s *Source) Input(m *view.Machine, now time.Time) plan.Input {
	class, flags := s.Class(m), s.flagsIn(m.Namespace)
	in := plan.Input{Settings: flags.Settings, Now: now, Deployment: s.Deployment(m), Pair: s.Pair(m, s.Node(m.Node))}
	in.Policy = policy.Resolve(s.Layers(m)...)
	if in.Policy.Sources[policy.KeyReplacement] == policy.FromFlag {
		in.Policy.StandsFor = flags.ReplacementDigest
	}
	in.Ledger, in.LedgerError = s.LedgerOf(m.Namespace)
	in.Flaw = cmp.Or(m.Flaw, ptr.Deref(class, view.Class{}).Flaw, ptr.Deref(in.Deployment, view.Deployment{}).Flaw)
	// What could not be read may hold settings. It is no reason to write to a Machine that never opted in.
	if in.Flaw != nil && in.Policy.OptedIn() {
		in.Policy.Err = in.Flaw
	}

	switch driver := s.driver(class); {
	case class == nil && !s.Classes.Synced():
		in.Unusable = record.Outcomef(record.Failed, record.InvalidClass, "The MachineClasses could not be listed.")
	case class == nil:
		in.Unusable = record.Outcomef(record.Failed, record.InvalidClass, "MachineClass %q does not exist. Restore it, as MCM needs it too.", m.Class)
	case driver == nil:
		in.Unusable = record.Outcomef(record.Skipped, record.UnsupportedProvider, "Provider %q is not one of %s. Nothing to do.", class.Provider, s.providers())
		if in.Policy.GuestCopies == policy.Wipe {
			in.Unusable.Message += " " + plan.WipeWouldNotLast
		}
	case in.Policy.Err == nil && len(in.Policy.Replacement) > driver.MaxUserData():
		in.Policy.Err = fmt.Errorf("replacement (%s) is %d bytes, and %s takes at most %d",
			in.Policy.Sources[policy.KeyReplacement], len(in.Policy.Replacement), driver.Provider(), driver.MaxUserData())
	}
	return in
}

// Layers returns the places that may hold the Machine's settings, weakest first.
func (s *Source) Layers(m *view.Machine) []policy.Layer {
	var classSettings, deploymentSettings view.Settings
	if class := s.Class(m); class != nil {
		classSettings = class.Settings
	}
	poolSettings := m.TemplateSettings
	if deployment := s.Deployment(m); deployment != nil {
		deploymentSettings, poolSettings = deployment.OwnSettings, deployment.Settings
	}
	return []policy.Layer{
		{Source: policy.FromFlag, Annotations: s.flagsIn(m.Namespace).Defaults},
		{Source: policy.FromClass, Annotations: classSettings.Annotations()},
		{Source: policy.FromDeployment, Annotations: deploymentSettings.Annotations()},
		{Source: policy.FromPool, Annotations: poolSettings.Annotations()},
		{Source: policy.FromMachine, Annotations: m.Settings.Annotations()},
	}
}

// Pair joins a Machine with a view of its Node, which may be nil.
func (s *Source) Pair(m *view.Machine, node *view.Node) bootstrap.Pair {
	class := s.Class(m)
	driver := s.driver(class)
	return bootstrap.Pair{
		Machine: m, Node: node, NodesUnknown: node == nil && !s.Nodes.Synced(), NoDriver: driver == nil,
		SameInstance: node != nil && driver != nil && driver.SameInstance(Ref(m, class), node.ProviderID),
	}
}

// Ref names the Machine's VM to its driver.
func Ref(m *view.Machine, class *view.Class) cloud.Ref {
	return cloud.Ref{Machine: m.Name, ProviderID: m.ProviderID, Spec: class.Spec}
}

type fleetCache struct {
	mu sync.Mutex
	// fleet is nil until it is first asked for.
	fleet *plan.Fleet
}

// Fleet summarises the machines and nodes in the stores. MachineChanged and NodeChanged keep it current.
func (s *Source) Fleet() *plan.Fleet {
	s.fleet.mu.Lock()
	defer s.fleet.mu.Unlock()
	if s.fleet.fleet == nil {
		s.fleet.fleet = plan.NewFleet(s.Machines.All(), s.Nodes.All())
	}
	return s.fleet.fleet
}

// MachineChanged must be called after each change of a Machine, or of its Node.
func (s *Source) MachineChanged(name string) {
	s.fleet.update(func(f *plan.Fleet) { f.SetMachine(name, s.Machines.Get(s.Key(name))) })
}

// NodeChanged must be called after each change of a Node.
func (s *Source) NodeChanged(name string) {
	s.fleet.update(func(f *plan.Fleet) { f.SetNode(name, s.Node(name)) })
}

// update lets one caller at a time read the store, so that no older view replaces a newer.
func (c *fleetCache) update(set func(*plan.Fleet)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fleet != nil {
		set(c.fleet)
	}
}

// Restarting returns the Machine's restart from the ledger, which is written first, or else from its record.
// While there is one, the Machine is the restart controller's.
func (s *Source) Restarting(name string) (entry ledger.Entry, found, listed bool) {
	if l, _ := s.Ledger(); l != nil {
		if entry, listed = l.Restarts[name]; listed {
			return entry, true, true
		}
	}
	m := s.Machines.Get(s.Key(name))
	if m == nil || !m.OwnRecord().UnderWay() {
		return entry, false, false
	}
	entry = ledger.Entry{Pool: m.Pool(), Class: m.Class, Instance: m.ProviderID, Restart: *m.Record.Restart}
	entry.Node = cmp.Or(entry.Node, m.Node) // someone may have edited the record
	return entry, true, false
}

// ControlSynced reports whether the stores of the control cluster are filled, so that a policy can be trusted.
func (s *Source) ControlSynced() bool {
	return s.Machines.Synced() && s.Classes.Synced() && s.Sets.Synced() && s.Deployments.Synced() && s.Secrets.Synced() && s.Ledgers.Synced()
}

// Ledger returns the cached ledger, which must not be changed. It is nil if it has not been loaded.
func (s *Source) Ledger() (*ledger.Ledger, error) { return s.LedgerOf(s.Namespace) }

// LedgerOf is Ledger for one of the namespaces that the Source covers.
func (s *Source) LedgerOf(namespace string) (*ledger.Ledger, error) {
	if stored := s.Ledgers.Get(types.NamespacedName{Namespace: namespace, Name: ledger.Name}); stored != nil {
		return stored.Ledger, stored.Err
	}
	if !s.Ledgers.Synced() {
		return nil, nil
	}
	return &ledger.Ledger{}, nil
}

// Provider names the Machine's cloud as its driver does, or is empty.
func (s *Source) Provider(m *view.Machine) string {
	if driver := s.driver(s.Class(m)); driver != nil {
		return driver.Provider()
	}
	return ""
}

func (s *Source) driver(class *view.Class) cloud.Driver {
	if class == nil {
		return nil
	}
	at := slices.IndexFunc(s.Drivers, func(d cloud.Driver) bool { return strings.EqualFold(d.Provider(), strings.TrimSpace(class.Provider)) })
	if at < 0 {
		return nil
	}
	return s.Drivers[at]
}

func (s *Source) providers() string {
	names := make([]string, len(s.Drivers))
	for i, driver := range s.Drivers {
		names[i] = driver.Provider()
	}
	return strings.Join(names, ", ")
}
