package azuresim

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/time/rate"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// Slot is the one slot that the API shows.
const Slot cloud.SlotName = "userData"

// Agent is the state of a VM's guest agent.
type Agent int

// The states of an agent.
const (
	AgentReady Agent = iota
	// AgentSilent does not report, which is also how an image without one can look.
	AgentSilent
	// AgentAbsent is missing from the instance view.
	AgentAbsent
)

// Settings are what a test can change of a VM.
type Settings struct {
	Tags  map[string]string
	Agent Agent
	// ProvisioningState is shown while no operation runs.
	ProvisioningState string
	DetachingDisk     bool
	ForbidExtensions  bool
	OmitETag          bool
	// FailNext is the error code, such as OperationPreempted, with which the next operation ends without effect.
	FailNext string
}

type providerSpec struct {
	Location      string            `json:"location"`
	ResourceGroup string            `json:"resourceGroup"`
	Tags          map[string]string `json:"tags"`
}

type machine struct {
	Settings
	name, subscription, vmID, bootID string
	spec                             providerSpec
	etag                             int
	userData, ranAtBoot              []byte
	disk                             *disk
	buckets                          map[quota]*rate.Limiter
	update, command                  *operation
	// held, if set, keeps commands from running until it is closed.
	held chan struct{}
}

func (m *machine) resourceID(group string) string {
	return "/subscriptions/" + m.subscription + "/resourceGroups/" + group + "/providers/Microsoft.Compute/virtualMachines/" + m.name
}

func (m *machine) snapshot() sim.VM {
	return sim.VM{
		Name:              m.name,
		MachineProviderID: "azure:///" + m.spec.Location + "/" + m.name,
		NodeProviderID:    "azure://" + m.resourceID(strings.ToLower(m.spec.ResourceGroup)),
		NodeName:          m.name,
		Power:             cloud.Running,
		BootID:            m.bootID,
		UserData:          map[cloud.SlotName][]byte{Slot: bytes.Clone(m.userData)},
		RanAtBoot:         bytes.Clone(m.ranAtBoot),
	}
}

// Create implements sim.Cloud. The payload goes into customData.
func (c *Cloud) Create(name string, spec, userData []byte) (sim.VM, error) {
	return c.CreateIn(c.first.subscription, name, spec, userData)
}

// CreateIn is Create in a subscription from AddSubscription.
func (c *Cloud) CreateIn(subscription, name string, spec, userData []byte) (sim.VM, error) {
	payload := bytes.Clone(userData)
	m := &machine{
		name: name, subscription: subscription, vmID: newUUID(), bootID: newUUID(), etag: 1,
		ranAtBoot: payload, buckets: map[quota]*rate.Limiter{},
	}
	switch err := json.Unmarshal(spec, &m.spec); {
	case err != nil:
		return sim.VM{}, fmt.Errorf("reading the providerSpec: %w", err)
	case m.spec.Location == "" || m.spec.ResourceGroup == "":
		return sim.VM{}, errors.New("the providerSpec needs a location and a resourceGroup")
	case len(payload) > maxCustomData:
		return sim.VM{}, fmt.Errorf("customData is over %d bytes", maxCustomData)
	}
	m.Settings = Settings{Tags: m.spec.Tags, ProvisioningState: succeeded}
	m.disk = &disk{instanceID: m.vmID, customData: payload}
	if c.options.AlsoUserData {
		m.userData = payload
	}

	c.mu.Lock()
	if existing := c.vms[strings.ToLower(name)]; existing != nil {
		defer c.mu.Unlock()
		return existing.snapshot(), nil // MCM creates with a PUT, which it may repeat
	}
	c.vms[strings.ToLower(name)] = m
	vm := m.snapshot()
	c.mu.Unlock()
	c.announce(vm)
	return vm, nil
}

// with calls do with the lock held, if the VM exists, and returns the VM as do left it.
func (c *Cloud) with(name string, do func(*machine)) (sim.VM, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	m := c.vms[strings.ToLower(name)]
	if m == nil {
		return sim.VM{}, false
	}
	do(m)
	return m.snapshot(), true
}

// Delete implements sim.Cloud.
func (c *Cloud) Delete(name string) {
	var d *disk
	vm, ok := c.with(name, func(m *machine) {
		delete(c.vms, strings.ToLower(name))
		m.update.end(preempted)
		m.command.end(preempted)
		d = m.disk
	})
	if ok {
		d.discard()
		vm.Power = cloud.Terminated
		c.announce(vm)
	}
}

// Get implements sim.Cloud.
func (c *Cloud) Get(name string) (sim.VM, bool) { return c.with(name, func(*machine) {}) }

// List implements sim.Cloud.
func (c *Cloud) List() []sim.VM {
	c.mu.Lock()
	defer c.mu.Unlock()
	vms := make([]sim.VM, 0, len(c.vms))
	for _, m := range c.vms {
		vms = append(vms, m.snapshot())
	}
	slices.SortFunc(vms, func(a, b sim.VM) int { return strings.Compare(a.Name, b.Name) })
	return vms
}

// Reboot implements sim.Cloud. A script in customData runs only at the first boot.
func (c *Cloud) Reboot(name string) {
	if vm, ok := c.with(name, func(m *machine) { m.bootID, m.ranAtBoot = newUUID(), nil }); ok {
		c.announce(vm)
	}
}

// SetUserData implements sim.Cloud.
func (c *Cloud) SetUserData(name string, slot cloud.SlotName, value []byte) {
	if slot != Slot {
		panic("Azure has no slot " + slot)
	}
	c.with(name, func(m *machine) { m.userData, m.etag = bytes.Clone(value), m.etag+1 })
}

// Change alters a VM as a third party might, which changes its etag.
func (c *Cloud) Change(name string, change func(*Settings)) {
	c.with(name, func(m *machine) { change(&m.Settings); m.etag++ })
}

// HoldCommands keeps a VM's commands from running, and so from ending, until release is called.
func (c *Cloud) HoldCommands(name string) (release func()) {
	held := make(chan struct{})
	c.with(name, func(m *machine) { m.held = held })
	return sync.OnceFunc(func() { close(held) })
}

// OnPower implements sim.Cloud.
func (c *Cloud) OnPower(notify func(sim.VM)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.onPower = append(c.onPower, notify)
}

func (c *Cloud) announce(vm sim.VM) {
	c.mu.Lock()
	listeners := slices.Clone(c.onPower)
	c.mu.Unlock()
	for _, notify := range listeners {
		notify(vm)
	}
}
