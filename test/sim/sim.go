// Package sim holds what the cloud simulators share: the interface that the
// sandbox drives them by, a call log and injected faults.
package sim

import (
	"net/http"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// Cloud is a simulated cloud, serving its real wire protocol on loopback. VMs
// are known by their Machine's name. Its methods act behind the API's back, so
// they are not logged. All are safe for concurrent use.
type Cloud interface {
	// Provider is the MachineClass provider.
	Provider() string
	// Flags point the binary at the simulator.
	Flags() []string
	// CACert is the PEM certificate that clients must trust, or nil for plain HTTP.
	CACert() []byte
	// HTTPClient trusts that certificate.
	HTTPClient() *http.Client
	// ProviderSpec returns a class's providerSpec as Gardener would write it for the cluster.
	ProviderSpec(cluster string) []byte
	// Credentials returns the keys of a Secret that the simulator accepts.
	Credentials() map[string][]byte

	// Create makes a running VM as MCM's provider does.
	Create(name string, providerSpec, userData []byte) (VM, error)
	Delete(name string)
	Get(name string) (VM, bool)
	List() []VM
	// Reboot boots a running VM again, with a new boot ID.
	Reboot(name string)
	// SetUserData puts a value into a slot, as a third party might.
	SetUserData(name string, slot cloud.SlotName, value []byte)
	// OnPower adds a function that is called, with no lock held, after each
	// creation, boot, change of power state and deletion (as Terminated).
	OnPower(func(VM))

	// Gate is the call log, and the place to inject faults.
	Gate() *Gate
	Close()
}

// VM is a copy of a simulated VM's true state.
type VM struct {
	Name string
	// MachineProviderID and NodeProviderID are in the forms that MCM and the cloud-controller-manager use.
	MachineProviderID string
	NodeProviderID    string
	NodeName          string
	Power             cloud.Power
	// BootID changes at each boot.
	BootID string
	// Stops counts how often the VM left the running state by a stop.
	Stops int
	// UserData holds the slots that the API shows.
	UserData map[cloud.SlotName][]byte
	// RanAtBoot is the script that the guest ran at its latest boot, where the simulator models that.
	RanAtBoot []byte
}
