// Package cycle is the state machine of one restart. It is pure: Next takes the
// state, an observation and the time, and returns the next state and one effect.
//
// Three rules outrank all else: a VM that we stopped gets started, none is
// stopped before that intent is stored, and one bad restart halts its pool.
package cycle

import (
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// Request is what is known of a call that changes the VM.
type Request uint8

// The states of a request.
const (
	// NotSent also stands for a call that the cloud rejected.
	NotSent Request = iota
	// Inherited means that an earlier process may have sent it.
	Inherited
	// InDoubt means that it was sent, and that no answer came.
	InDoubt
	Accepted
)

// State is one restart. Only Restart is stored, and a new process makes the rest with Adopt.
type State struct {
	record.Restart
	// Doing is the effect whose reply Next is given.
	Doing Effect
	// Detail says what the step is waiting for.
	Detail string

	Stop, Write Request
	// Status is the VM's as last read, or zero if that failed.
	Status cloud.Status
	// Booted is set once the Node has shown a new boot.
	Booted bool
	// Unsaved is set once a Save has failed, so that this pass does not wait for the API server again.
	Unsaved bool
	// Examined is set if the VM could be read just before its stop.
	Examined bool
	Since    Timers
}

// Timers hold when something began or was last done.
type Timers struct {
	// Adopted is cleared once the Node has been read.
	Adopted, Unreadable, StopInDoubt, Writing, Started time.Time
}

// Adopt returns the state of a stored restart. listed says whether the ledger has it, and not only the record.
func Adopt(stored record.Restart, listed bool, now time.Time) State {
	s := State{Restart: stored, Since: Timers{Adopted: now}}
	if !s.StopAt.IsZero() || s.Step == record.Write || s.Step == record.Start || s.Step == record.WaitForNode {
		// The intent to stop is all that we know, and it counts as a stop.
		s.Stop, s.Since.StopInDoubt = Inherited, now
	}
	if !listed {
		// It may be an old record that a migration brought back, and the VM may have been written since.
		s.Sent, s.Written = nil, nil
	}
	return s
}

// MaybeDown reports whether the VM may be down because of us.
func (s State) MaybeDown() bool {
	return s.Step == record.Stop && s.Stop != NotSent || s.Step == record.Write || s.Step == record.Start
}

// MayRelist reports whether the restart may be put back into a ledger that has lost it.
// One that could still stop its VM may not, since another may have its slot by now.
func (s State) MayRelist() bool {
	return !s.Then.IsZero() || s.Step != record.Cordon && s.Step != record.Drain && s.Step != record.Stop
}

// Timing holds the settings that the machine depends on.
type Timing struct {
	DrainTimeout, RestartTimeout, BalancerDelay, PollInterval time.Duration
}

const (
	// MaxPollInterval keeps a start's retries within 30 s of each other, even when calls hang.
	MaxPollInterval = 5 * time.Second
	// adoptionGrace is how long a new process may try to look at a drain before it times it out.
	adoptionGrace = 30 * time.Second
)

// readLag is how long the cloud's reads are allowed to lag behind a write.
func (t Timing) readLag() time.Duration { return min(2*time.Minute, t.RestartTimeout/5) }

// startInterval paces the starts: the cloud allows few a second, and MCM shares them.
func (t Timing) startInterval() time.Duration { return min(5*t.PollInterval, 2*MaxPollInterval) }
