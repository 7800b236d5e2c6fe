// Package awssim simulates the parts of EC2 and STS that the scrubber uses, on
// their query protocol and with signatures checked.
package awssim

import (
	"cmp"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

const (
	// Slot is the one place where EC2 keeps userdata.
	Slot cloud.SlotName = "userData"
	// Region is the one that ProviderSpec names.
	Region = "eu-west-1"
	// DefaultAccount owns every new VM.
	DefaultAccount = "111122223333"

	maxUserData  = 16 << 10
	defaultDelay = 30 * time.Millisecond
)

// Options tune a simulator.
type Options struct {
	// StopDelay and StartDelay are the times spent in stopping and in pending.
	StopDelay, StartDelay time.Duration
	// Latency is added to each call.
	Latency time.Duration
	// SessionLife is how long STS credentials last. The default is an hour.
	SessionLife time.Duration
	// Quotas turns on EC2's request limits for each account, region and action.
	Quotas bool
	// MaxPage makes pages shorter than was asked for, as EC2 may.
	MaxPage int
}

// Cloud is a simulated AWS.
type Cloud struct {
	options Options
	server  *httptest.Server
	gate    sim.Gate

	mu           sync.Mutex
	closed       bool
	serial       int
	byName       map[string]*instance
	byID         map[string]*instance
	listeners    []func(sim.VM)
	keys         map[string]accessKey
	roles        map[string]role // by web identity token
	current      map[string][]byte
	denied       map[string]int
	reservations map[string]Reservation
	buckets      map[[3]string]*rate.Limiter
}

var _ sim.Cloud = (*Cloud)(nil)

// Start serves a new simulator on loopback.
func Start(options Options) *Cloud {
	options.StopDelay = cmp.Or(options.StopDelay, defaultDelay)
	options.StartDelay = cmp.Or(options.StartDelay, defaultDelay)
	options.SessionLife = cmp.Or(options.SessionLife, time.Hour)
	options.MaxPage = cmp.Or(options.MaxPage, maxResults)
	c := &Cloud{
		options:      options,
		byName:       map[string]*instance{},
		byID:         map[string]*instance{},
		keys:         map[string]accessKey{},
		roles:        map[string]role{},
		denied:       map[string]int{},
		reservations: map[string]Reservation{},
		buckets:      map[[3]string]*rate.Limiter{},
	}
	c.current = c.NewCredentials(DefaultAccount)
	c.server = httptest.NewServer(http.HandlerFunc(c.serve))
	return c
}

// Provider implements sim.Cloud.
func (c *Cloud) Provider() string { return "AWS" }

// URL is the endpoint of both EC2 and STS.
func (c *Cloud) URL() string { return c.server.URL }

// Flags implements sim.Cloud.
func (c *Cloud) Flags() []string { return []string{"--aws-endpoint=" + c.URL()} }

// CACert implements sim.Cloud.
func (c *Cloud) CACert() []byte { return nil }

// HTTPClient implements sim.Cloud.
func (c *Cloud) HTTPClient() *http.Client { return c.server.Client() }

// Gate implements sim.Cloud.
func (c *Cloud) Gate() *sim.Gate { return &c.gate }

// Close implements sim.Cloud.
func (c *Cloud) Close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.server.CloseClientConnections()
	c.server.Close()
}

// OnPower implements sim.Cloud. The changes of one VM arrive in order.
func (c *Cloud) OnPower(listener func(sim.VM)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listeners = append(c.listeners, listener)
}

// Get implements sim.Cloud.
func (c *Cloud) Get(name string) (vm sim.VM, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := c.byName[name]; i != nil {
		return i.export(), true
	}
	return sim.VM{}, false
}

// List implements sim.Cloud.
func (c *Cloud) List() []sim.VM {
	c.mu.Lock()
	defer c.mu.Unlock()
	vms := make([]sim.VM, 0, len(c.byName))
	for _, name := range slices.Sorted(maps.Keys(c.byName)) {
		vms = append(vms, c.byName[name].export())
	}
	return vms
}

// Delete implements sim.Cloud. The API goes on showing the instance as terminated.
func (c *Cloud) Delete(name string) {
	c.change(name, func(i *instance) {
		c.terminate(i)
		delete(c.byName, name)
	})
}

// Reboot implements sim.Cloud.
func (c *Cloud) Reboot(name string) {
	c.change(name, func(i *instance) {
		if i.power == cloud.Running {
			c.boot(i)
		}
	})
}

// SetUserData implements sim.Cloud.
func (c *Cloud) SetUserData(name string, _ cloud.SlotName, value []byte) {
	c.change(name, func(i *instance) { i.setUserData(value) })
}
