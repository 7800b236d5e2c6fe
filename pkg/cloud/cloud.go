// Package cloud is the interface that each cloud implements, with the error
// kinds and the call pacing that they share.
package cloud

import (
	"context"
	"time"
)

// Secrets holds the keys of a MachineClass's Secrets, merged as MCM merges them.
type Secrets map[string][]byte

// Driver is one cloud.
type Driver interface {
	// Provider is the MachineClass provider that the driver serves, such as "AWS".
	Provider() string
	// MaxUserData is the size in bytes, before encoding, of the largest value that a slot takes.
	MaxUserData() int
	// Connect checks the form of the credentials and makes no call. The client
	// is kept, and shared by classes, until the Secrets change.
	Connect(Secrets) (Client, error)
	// SameInstance reports whether a Node's provider ID names the VM of ref.
	SameInstance(ref Ref, nodeProviderID string) bool
}

// Ref names the VM of a Machine and carries what proves that it is that Machine's.
type Ref struct {
	Machine    string
	ProviderID string
	// Spec is the class's providerSpec, as JSON.
	Spec []byte
}

// Client reads VMs with one set of credentials. It is safe for concurrent use.
type Client interface {
	// Read fetches a VM and proves that it is the Machine's, or fails with IdentityMismatch.
	Read(ctx context.Context, ref Ref) (Instance, error)
	// ReadAll is Read for many VMs, in as few calls as the cloud allows. It calls
	// each exactly once for every index of refs, possibly from several goroutines.
	ReadAll(ctx context.Context, refs []Ref, each func(i int, instance Instance, err error))
	// ReadBatch is ReadAll for the controller, which has a backoff of its own: no call is
	// repeated, and the permissions of enforce are enough. each may go on to change the VM.
	ReadBatch(ctx context.Context, refs []Ref, each func(i int, instance Instance, err error))
}

// Instance is a VM as one read found it.
type Instance interface {
	VM() VM
	// Probe tries the permissions that a scrub needs, without effect. It returns
	// nil where the cloud offers no harmless way.
	Probe(ctx context.Context) error
}

// LiveWriter changes the userdata of a VM while it runs.
type LiveWriter interface {
	// Write sets the named slots, and fails with Conflict if the VM changed since the read.
	Write(ctx context.Context, values map[SlotName][]byte) (Operation, error)
}

// Operation is a change that the cloud has accepted. It holds no userdata, as
// thousands can be outstanding.
type Operation interface {
	// Wait blocks until the change has ended, and returns its error. It rides out
	// throttled and failed polls until ctx ends.
	Wait(ctx context.Context) error
}

// GuestWiper has the cloud's agent in the guest remove the copies of userdata from the disk.
type GuestWiper interface {
	AgentReady(ctx context.Context) (bool, error)
	// Wipe removes the copies. Its operation succeeds only if the guest confirmed that.
	Wipe(ctx context.Context) (Operation, error)
}

// Stoppable is a VM whose userdata can be changed only while it is stopped, through its Client's Switch.
type Stoppable interface {
	// MoreHazards returns the hazards that cost further calls for this VM, which VM.Hazards leaves out.
	MoreHazards(ctx context.Context) ([]Hazard, error)
}

// Switch is a Client that stops and starts VMs. Its calls never queue behind
// others, and are sent once: the caller owns the retries. It does not prove
// identity, so that nothing keeps a stopped VM from starting; Read comes first.
type Switch interface {
	Status(ctx context.Context, providerID string) (Status, error)
	Stop(ctx context.Context, providerID string) error
	Start(ctx context.Context, providerID string) error
	UserData(ctx context.Context, providerID string) ([]byte, error)
	SetUserData(ctx context.Context, providerID string, value []byte) error
}

// Power is a VM's power state.
type Power string

// The power states.
const (
	Pending    Power = "pending"
	Running    Power = "running"
	Stopping   Power = "stopping"
	Stopped    Power = "stopped"
	Terminated Power = "terminated" // or on its way there
)

// Status is a VM's power state with its cause.
type Status struct {
	Power Power
	// Cause is the cloud's reason for the last transition, if it gives one.
	Cause string
	// LaunchedAt is the time of the latest start, by the cloud's clock.
	LaunchedAt time.Time
}

// VM is what the plan needs to know of a VM, and what the driver can do to it.
type VM struct {
	// Provider names the cloud in messages.
	Provider string
	// ID tells the VM from an earlier one with the same provider ID. It is empty where those never recur.
	ID     string
	Status Status
	// Slots are the places where MCM may have put userdata. AWS and Azure always
	// have one, perhaps empty. GCP has one for each such key that is set.
	Slots []Slot
	// HiddenCopy names a place where the cloud may keep userdata that it will neither return nor change.
	HiddenCopy SlotName
	Hazards    []Hazard
	// Refetched is set where the guest fetches the Slots anew at each boot, so that a wipe of its disk lasts once they are scrubbed.
	Refetched bool
	// Listed is set if the VM was read in one call with many others. To read it
	// again then costs less than to ask about an Operation.
	Listed bool

	// Each of these is nil where the cloud does not offer it.
	Writer    LiveWriter
	Stoppable Stoppable
	Wiper     GuestWiper
}

// SlotName is the cloud's name for a place that holds userdata, such as "startup-script".
type SlotName string

// Slot is one place that holds userdata.
type Slot struct {
	Name  SlotName
	Value []byte
	// Blank is the value that makes this slot do nothing.
	Blank []byte
	// RunsAtBoot is set where the guest runs the value as a script at every boot.
	RunsAtBoot bool
	// Declared is set where the value is what the class's own metadata declares, and so not MCM's userdata.
	Declared bool
	// Shared is set where stock MCM does not write the slot, so that the value may be someone else's.
	Shared bool
}

// HazardKind says why a VM might not survive a stop. It is the reason that users see.
type HazardKind string

// The hazards.
const (
	SpotInstance  HazardKind = "SpotInstance"
	LocalDisks    HazardKind = "LocalDisks"
	StopProtected HazardKind = "StopProtected"
	MayNotStart   HazardKind = "MayNotStart"
	SlowBoot      HazardKind = "SlowBoot"
)

// Hazard is one reason not to stop a VM.
type Hazard struct {
	Kind HazardKind
	// Detail is a clause for a message, such as "it is a one-time spot instance".
	Detail string
	// BootTime is how long a SlowBoot VM may need.
	BootTime time.Duration
}
