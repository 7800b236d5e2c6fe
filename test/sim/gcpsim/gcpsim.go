// Package gcpsim simulates the parts of Compute Engine that the scrubber uses,
// with Google's three token services in front of it.
package gcpsim

import (
	"cmp"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

const (
	// DefaultProject holds the VMs that Create makes.
	DefaultProject = "sandbox-project"
	// Zone is the one that ProviderSpec names.
	Zone = "europe-west1-b"
)

// The metadata keys that MCM writes.
const (
	StartupScript cloud.SlotName = "startup-script"
	UserData      cloud.SlotName = "user-data"
)

// Options tune a simulator.
type Options struct {
	// OperationDelay is how long an operation runs.
	OperationDelay time.Duration
	// WaitLimit is when a wait returns an unfinished operation. The default is two minutes.
	WaitLimit time.Duration
	// Latency is added to each call.
	Latency time.Duration
	// TokenLife is how long access tokens last. The default is an hour.
	TokenLife time.Duration
	// PerMinute limits each project's calls of each method. Zero is no limit.
	PerMinute int
	// MaxPage makes pages shorter than was asked for, as the API may.
	MaxPage int
}

// Cloud is a simulated GCP.
type Cloud struct {
	options Options
	server  *httptest.Server
	gate    sim.Gate

	mu         sync.Mutex
	serial     uint64
	byName     map[string]*instance
	byID       map[string]*instance
	projects   map[string]*project
	operations map[string]*operation
	requests   map[string]*operation // by requestId
	listeners  []func(sim.VM)
	identities map[string]identity // by key ID or subject token
	tokens     map[string]accessToken
	current    map[string][]byte
	denied     map[string]int
}

var _ sim.Cloud = (*Cloud)(nil)

// Start serves a new simulator on loopback.
func Start(options Options) *Cloud {
	options.OperationDelay = cmp.Or(options.OperationDelay, 20*time.Millisecond)
	options.WaitLimit = cmp.Or(options.WaitLimit, 2*time.Minute)
	options.TokenLife = cmp.Or(options.TokenLife, time.Hour)
	options.MaxPage = cmp.Or(options.MaxPage, maxResults)
	c := &Cloud{
		options:    options,
		byName:     map[string]*instance{},
		byID:       map[string]*instance{},
		projects:   map[string]*project{},
		operations: map[string]*operation{},
		requests:   map[string]*operation{},
		identities: map[string]identity{},
		tokens:     map[string]accessToken{},
		denied:     map[string]int{},
	}
	c.server = httptest.NewServer(c.routes())
	c.current = c.NewCredentials(DefaultProject)
	return c
}

// Provider implements sim.Cloud.
func (c *Cloud) Provider() string { return "GCP" }

// URL is the endpoint of Compute Engine and of the token services.
func (c *Cloud) URL() string { return c.server.URL }

// Flags implements sim.Cloud.
func (c *Cloud) Flags() []string { return []string{"--gcp-endpoint=" + c.URL()} }

// CACert implements sim.Cloud.
func (c *Cloud) CACert() []byte { return nil }

// HTTPClient implements sim.Cloud.
func (c *Cloud) HTTPClient() *http.Client { return c.server.Client() }

// Gate implements sim.Cloud.
func (c *Cloud) Gate() *sim.Gate { return &c.gate }

// Close implements sim.Cloud.
func (c *Cloud) Close() {
	_ = c.server.Config.Close() // ends open waits; the listener's error is of no use
	c.server.Close()
}

// OnPower implements sim.Cloud.
func (c *Cloud) OnPower(listener func(sim.VM)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listeners = append(c.listeners, listener)
}

// Get implements sim.Cloud.
func (c *Cloud) Get(name string) (vm sim.VM, found bool) {
	c.edit(name, func(i *instance) { vm, found = i.export(), true })
	return vm, found
}

// List implements sim.Cloud.
func (c *Cloud) List() (vms []sim.VM) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, i := range slices.SortedFunc(maps.Values(c.byName), compareNames) {
		vms = append(vms, i.export())
	}
	return vms
}

// Delete implements sim.Cloud.
func (c *Cloud) Delete(name string) {
	c.power(name, func(i *instance) {
		i.power = cloud.Terminated
		delete(c.byName, name)
		delete(c.byID, i.id)
	})
}

// Reboot implements sim.Cloud. It also starts a stopped VM.
func (c *Cloud) Reboot(name string) { c.power(name, c.boot) }

// SetUserData implements sim.Cloud. The slot can be any metadata key, and nil removes it.
func (c *Cloud) SetUserData(name string, slot cloud.SlotName, value []byte) {
	c.edit(name, func(i *instance) { c.setItem(i, string(slot), value) })
}
