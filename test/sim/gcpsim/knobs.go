package gcpsim

import (
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// Settings are the properties and faults of one VM. Counts run down as the fault strikes.
type Settings struct {
	// Tags are the network tags. Replace the slice to change them.
	Tags []string
	// ServiceAccount makes a write need iam.serviceAccounts.actAs.
	ServiceAccount bool

	// Races is how many writes are beaten by another's, which sets the key RivalKey.
	Races int
	// LateConflicts reports a stale fingerprint inside the finished operation, not as HTTP 412.
	LateConflicts bool
	// NotReady is how many writes are answered with resourceNotReady.
	NotReady int
	// OperationError is a code, such as "INTERNAL_ERROR", that every operation ends with.
	OperationError string
	// IgnoreWrites is how many operations succeed without changing anything.
	IgnoreWrites int
	// HoldOperations keeps operations running until it is cleared.
	HoldOperations bool
}

// RivalKey is the metadata key that the winner of a race sets.
const RivalKey = "set-by-rival"

// Set changes the settings of a VM. edit runs under the simulator's lock.
func (c *Cloud) Set(name string, edit func(*Settings)) {
	c.edit(name, func(i *instance) {
		edit(&i.Settings)
		held := i.held
		i.held = nil
		for _, op := range held {
			c.finish(op)
		}
	})
}

// Stop stops a VM, as a third party might.
func (c *Cloud) Stop(name string) {
	c.power(name, func(i *instance) {
		i.power = cloud.Stopped
		i.stops++
	})
}

// Metadata returns all the metadata of a VM.
func (c *Cloud) Metadata(name string) map[string]string {
	all := map[string]string{}
	c.edit(name, func(i *instance) {
		for _, it := range i.items {
			all[it.Key], _ = i.value(cloud.SlotName(it.Key))
		}
	})
	return all
}

// Deny takes a permission from everyone. The lack of ActAs shows only inside a finished operation.
func (c *Cloud) Deny(permission string) (allow func()) {
	c.locked(func() { c.denied[permission]++ })
	return func() { c.locked(func() { c.denied[permission]-- }) }
}

// SetProjectScript sets a project's startup-script, which a VM without its own runs at boot.
func (c *Cloud) SetProjectScript(project string, script []byte) {
	c.locked(func() { c.project(project).script = string(script) })
}

// ExhaustQuota answers a project's calls with 403 rateLimitExceeded for a time. Zero ends that.
func (c *Cloud) ExhaustQuota(project string, d time.Duration) {
	c.locked(func() { c.project(project).exhaustedUntil = time.Now().Add(d) })
}

func (c *Cloud) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

type project struct {
	script         string
	exhaustedUntil time.Time
	minute         time.Time
	used           map[string]int
}

func (c *Cloud) project(id string) *project {
	if c.projects[id] == nil {
		c.projects[id] = &project{}
	}
	return c.projects[id]
}

// allows counts a call against a quota that is refilled each minute.
func (p *project) allows(method string, perMinute int) bool {
	now := time.Now()
	if minute := now.Truncate(time.Minute); !minute.Equal(p.minute) {
		p.minute, p.used = minute, map[string]int{}
	}
	p.used[method]++
	return !now.Before(p.exhaustedUntil) && (perMinute == 0 || p.used[method] <= perMinute)
}
