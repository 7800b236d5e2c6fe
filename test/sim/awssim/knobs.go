package awssim

import (
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// Settings are the properties and faults of one VM. Counts run down as the
// fault strikes, and a negative one never runs out.
type Settings struct {
	Account string
	// Type is one of the constants, such as LocalDiskType.
	Type string
	Tags map[string]string
	// Lifecycle is empty, "spot", "capacity-block" or "interruptible-capacity-reservation".
	Lifecycle         string
	InstanceStoreRoot bool
	StopProtected     bool
	PlacementGroup    string
	// Tenancy is "default", "dedicated" or "host".
	Tenancy          string
	UnlimitedCredits bool
	SevSnp           bool
	// Reservation is the ID of the capacity reservation that the VM targets.
	Reservation           string
	ReservationPreference string

	// RefuseModify refuses that many real changes of the userdata. Dry runs pass.
	RefuseModify int
	// IgnoreModify accepts that many changes of the userdata without making them.
	IgnoreModify int
	// NoCapacity refuses that many starts.
	NoCapacity int
	// FallBack accepts that many starts, which then go from pending to stopped.
	FallBack int
	// Throttle throttles that many calls about the VM.
	Throttle int
	// StuckStopping keeps a stopping VM so until it is cleared.
	StuckStopping bool
	// ReadLag hides each later change from reads for that long. Writes see the true state.
	ReadLag time.Duration
	// Hidden makes reads answer that there is no such instance.
	Hidden bool
	// Denied holds actions, such as "ec2:StartInstances", that are denied on the VM, in dry runs too.
	Denied []string
}

// Set changes the settings of a VM. edit runs under the simulator's lock.
func (c *Cloud) Set(name string, edit func(*Settings)) {
	c.change(name, func(i *instance) {
		wasStuck := i.StuckStopping
		edit(&i.Settings)
		if wasStuck && i.power == cloud.Stopping {
			c.finishStop(i)
		}
	})
}

// Stop stops a running VM, as a third party might.
func (c *Cloud) Stop(name string) { c.change(name, c.stop) }

// PowerOn starts a stopped VM, as a third party might.
func (c *Cloud) PowerOn(name string) { c.change(name, c.start) }

// Terminate ends a VM, as a third party might. Get still finds it, until Delete.
func (c *Cloud) Terminate(name string) { c.change(name, c.terminate) }

// Deny denies an action, such as "ec2:StartInstances", to everyone, in dry runs too.
func (c *Cloud) Deny(action string) (allow func()) {
	count := func(by int) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.denied[action] += by
	}
	count(1)
	return func() { count(-1) }
}

// Reservation is a capacity reservation.
type Reservation struct {
	// State is "active", "cancelled" or another of EC2's.
	State         string
	Ends          time.Time
	Interruptible bool
}

// SetReservation makes or changes a capacity reservation.
func (c *Cloud) SetReservation(id string, reservation Reservation) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reservations[id] = reservation
}

// strikes reports whether a counted fault applies, and counts it.
func strikes(count *int) bool {
	if *count > 0 {
		*count--
		return true
	}
	return *count < 0
}
