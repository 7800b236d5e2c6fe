// Package ledger keeps what must outlive a Machine: restarts under way, halted
// pools and pauses. It is one ConfigMap, and its resource version is the lock
// that holds the limit on concurrent restarts.
package ledger

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

const (
	// Name is the ConfigMap's name.
	Name = "userdata-scrubber"
	// Key is the ConfigMap's one entry.
	Key = "ledger"
)

// Holder names who asked for a pause. Each lifts only its own.
type Holder string

// The holders with a meaning of their own.
const (
	// Operator holds the pause of a plain `pause` command.
	Operator Holder = "operator"
	// Gardener is the extension, whose pause holds only restarts back.
	Gardener Holder = "gardener"
	// Uninstall is the chart's hooks.
	Uninstall Holder = "uninstall"
)

// Ledger is the ConfigMap's content. Parse never leaves a map nil.
type Ledger struct {
	// ResourceVersion is the ConfigMap's, where a Store has read or written it.
	ResourceVersion string `json:"-"`

	Version int `json:"version"`
	// Pauses holds when each holder paused.
	Pauses map[Holder]time.Time `json:"pauses,omitempty"`
	// Restarts holds those under way, by Machine name. An entry goes only after
	// its VM runs or is being deleted, and our marks are off its Node.
	Restarts map[string]Entry `json:"restarts,omitempty"`
	// Halts holds the bad restarts that no one has resumed, by Machine name.
	Halts map[string]Halt `json:"halts,omitempty"`
	// RejoinedAt is when a restarted node was last given back to the load balancers.
	RejoinedAt time.Time `json:"rejoinedAt,omitzero"`
	// Recovery holds the workloads that the last drains disturbed, until they are whole again.
	Recovery Recovery `json:"recovery,omitzero"`
	// Wipes holds the node wipes under way, by Machine name. An entry goes only after our label is off its Node.
	Wipes map[string]Wipe `json:"wipes,omitempty"`
	// Controller holds the latest leader's settings, for the reports. No controller reads them, so a flaw in them holds nothing up.
	Controller json.RawMessage `json:"controller,omitempty"`
}

// Wipe is a request for a node wipe. It is stored while the node has no wipe pod, so any pod there is its answer.
type Wipe struct {
	Node     string    `json:"node"`
	Instance string    `json:"instance"`
	Since    time.Time `json:"since"`
}

// Entry is a restart under way, with what it takes to finish it if the Machine's record is lost.
type Entry struct {
	Pool     string `json:"pool"`
	Class    string `json:"class"`
	Instance string `json:"instance"`
	record.Restart
}

// Halt is a bad restart, which keeps its pool from further ones.
type Halt struct {
	Pool    string    `json:"pool"`
	Message string    `json:"message"`
	Since   time.Time `json:"since"`
	// HoldsSlot is set while the node has not come back, which counts against the limit on concurrent restarts.
	HoldsSlot bool `json:"holdsPlace,omitempty"`
}

// Parse reads the ConfigMap's entry. An empty one is an empty ledger.
func Parse(text string) (*Ledger, error) {
	if strings.TrimSpace(text) == "" {
		return new(Ledger).Clone(), nil
	}
	l, err := record.Decode[Ledger](text)
	if err != nil {
		return nil, fmt.Errorf("ConfigMap %s, key %s: %w", Name, Key, err)
	}
	return l.Clone(), nil
}

// Clone returns a copy whose maps can be changed.
func (l *Ledger) Clone() *Ledger {
	c := &Ledger{Version: record.FirstVersion, Pauses: map[Holder]time.Time{}, Restarts: map[string]Entry{}, Halts: map[string]Halt{}, Wipes: map[string]Wipe{}}
	c.RejoinedAt, c.Recovery, c.Controller = l.RejoinedAt, l.Recovery, l.Controller
	maps.Copy(c.Pauses, l.Pauses)
	maps.Copy(c.Restarts, l.Restarts)
	maps.Copy(c.Halts, l.Halts)
	maps.Copy(c.Wipes, l.Wipes)
	return c
}

// Encode returns the ConfigMap's entry, indented for those who must edit it by hand.
func (l *Ledger) Encode() (string, error) {
	data, err := json.MarshalIndent(l, "", "  ")
	return string(data), err
}

// Pause adds the holder's pause, unless it is there.
func (l *Ledger) Pause(holder Holder, now time.Time) {
	if _, paused := l.Pauses[holder]; !paused {
		l.Pauses[holder] = now.UTC().Truncate(time.Second)
	}
}

// Holders returns who holds a pause, sorted.
func (l *Ledger) Holders() (holders []string) {
	for _, holder := range slices.Sorted(maps.Keys(l.Pauses)) {
		holders = append(holders, string(holder))
	}
	return holders
}

// StopsAll reports whether a pause holds back live writes and wipes too.
func (l *Ledger) StopsAll() bool {
	_, byGardener := l.Pauses[Gardener]
	return len(l.Pauses) > 1 || len(l.Pauses) == 1 && !byGardener
}

// HaltOf returns a bad restart that halts the pool, and its Machine.
func (l *Ledger) HaltOf(pool string) (machine string, halt Halt, halted bool) {
	for _, machine := range slices.Sorted(maps.Keys(l.Halts)) {
		if halt := l.Halts[machine]; halt.Pool == pool {
			return machine, halt, true
		}
	}
	return "", Halt{}, false
}

// HaltedPools returns the halted pools, sorted.
func (l *Ledger) HaltedPools() []string {
	var pools []string
	for _, halt := range l.Halts {
		pools = append(pools, halt.Pool)
	}
	slices.Sort(pools)
	return slices.Compact(pools)
}

// Resume lifts a pool's halts, which frees the slots that they hold.
func (l *Ledger) Resume(pool string) {
	maps.DeleteFunc(l.Halts, func(_ string, halt Halt) bool { return halt.Pool == pool })
}

// HoldSlot says whether the bad restart of a Machine, if there is one, counts against the limit on concurrent restarts.
func (l *Ledger) HoldSlot(machine string, hold bool) {
	if halt, halted := l.Halts[machine]; halted {
		halt.HoldsSlot = hold
		l.Halts[machine] = halt
	}
}

// SlotsTaken returns how many Machines count against the limit on concurrent restarts.
func (l *Ledger) SlotsTaken() int {
	slots := len(l.Restarts)
	for machine, halt := range l.Halts {
		if _, counted := l.Restarts[machine]; halt.HoldsSlot && !counted {
			slots++
		}
	}
	return slots
}

// HoldsSlot reports whether a node of the pool that did not come back counts against that limit.
func (l *Ledger) HoldsSlot(pool string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(l.Halts)), func(halt Halt) bool { return halt.Pool == pool && halt.HoldsSlot })
}

// Wiping reports whether a wipe of the node is under way.
func (l *Ledger) Wiping(node string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(l.Wipes)), func(wipe Wipe) bool { return wipe.Node == node })
}

// Restarting reports whether a restart of the node is under way.
func (l *Ledger) Restarting(node string) bool {
	for _, entry := range l.Restarts {
		if entry.Node == node {
			return true
		}
	}
	return false
}
