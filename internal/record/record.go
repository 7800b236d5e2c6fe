// Package record is the format in which a Machine's state is stored on it.
package record

import (
	"encoding/json"
	"fmt"
	"time"
)

const (
	// Prefix begins every annotation and label of ours.
	Prefix = "userdata.machine.sapcloud.io/"
	// StateLabel is the Machine label that repeats the record's state.
	StateLabel = Prefix + "state"
	// Annotation is the Machine annotation that holds the record.
	Annotation = Prefix + "record"
	// Version is the latest format. A value is written in it only if format 1 would be misread, so that most survive a downgrade.
	Version = 2
	// FirstVersion is the format of all other values.
	FirstVersion = 1
)

// Outcome is a state with its explanation.
type Outcome struct {
	State   State  `json:"state"`
	Reason  Reason `json:"reason"`
	Message string `json:"message"`
}

// Outcomef makes an Outcome.
func Outcomef(state State, reason Reason, format string, args ...any) Outcome {
	return Outcome{State: state, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// IsZero reports whether there is no outcome.
func (o Outcome) IsZero() bool { return o.State == "" }

// Record is what is known of one Machine's userdata.
type Record struct {
	Version int `json:"version"`
	Outcome
	// Instance is the Machine's provider ID. Unlike its UID, that survives a control plane migration.
	Instance string `json:"instance"`
	// Time is when the state and reason were reached.
	Time time.Time `json:"time,omitzero"`
	// Settings is a digest of the settings that led to a final outcome. While they stay, the VM is not read again.
	Settings string `json:"basis,omitempty"`
	// Scrub is the latest confirmed scrub. It outlives later states.
	Scrub *Scrub `json:"scrub,omitempty"`
	// Writing is the digest of a write that may have been sent. It is stored first where
	// the slot is shared, since an empty one would not show whether we or nobody cleared it.
	Writing *string `json:"writing,omitempty"`
	// Restart is set while a restart is under way, and after one that failed.
	Restart *Restart `json:"restart,omitempty"`
	// DrainFailures counts the drains that were undone with a backoff; NotBefore is the backoff after the latest.
	DrainFailures int       `json:"drainFailures,omitempty"`
	NotBefore     time.Time `json:"notBefore,omitzero"`
	// BlockedBy is the workload that the latest of them failed on, whose pods go first the next time.
	BlockedBy Workload `json:"blockedBy,omitempty"`
}

// Scrub is a removal that was read back.
type Scrub struct {
	Reason Reason    `json:"reason"`
	Time   time.Time `json:"time"`
	// Content is the digest of the replacement, empty for a blank, and absent if no slot was cleaned.
	Content *string `json:"content,omitempty"`
	// GuestWiped is set once the guest confirmed that its copies are gone.
	GuestWiped bool `json:"guestWiped,omitempty"`
	// VMID and BootID name the VM and the Node's boot that it was last read in. Earlier releases stored neither.
	VMID   string `json:"vmID,omitempty"`
	BootID string `json:"bootID,omitempty"`
	// NeedsRestart is set where userdata can change only across a stop, which a new boot shows.
	NeedsRestart bool `json:"needsRestart,omitempty"`
	// Drifted is set once userdata is seen to be back, and Repeated on the scrub that follows that.
	Drifted  bool `json:"drifted,omitempty"`
	Repeated bool `json:"repeated,omitempty"`
	// RestartSeconds is how long the restart took, if there was one.
	RestartSeconds int `json:"restartSeconds,omitempty"`
}

// Restart is the progress of one stop/start cycle.
type Restart struct {
	// Step is the next thing to do, or RestartFailed once a bad restart has ended.
	Step Reason `json:"step"`
	Node string `json:"node"`
	// BootID and LaunchedAt are the Node's and the VM's from before the restart.
	BootID     string    `json:"bootID"`
	LaunchedAt time.Time `json:"launchedAt,omitzero"`
	BeganAt    time.Time `json:"beganAt"`
	// Daemons names the critical DaemonSets whose pods were Ready on the node before.
	Daemons []string `json:"daemons,omitempty"`
	// ExcludedAt is when the node was taken out of the load balancers, if it was.
	ExcludedAt time.Time `json:"excludedAt,omitzero"`
	// Drain is the drain's progress.
	Drain *DrainProgress `json:"drain,omitempty"`
	// StopAt is when the stop was decided. From then on the VM counts as stopped by us.
	StopAt time.Time `json:"stopAt,omitzero"`
	// Replicas is the MachineDeployment's largest size since the stop, to tell a scale-down from a loss.
	Replicas int32 `json:"replicas,omitempty"`
	// Sent is the digest of the last write that may have taken effect.
	Sent *string `json:"sent,omitempty"`
	// Written is the digest of the replacement that was read back, empty for a blank.
	Written *string `json:"written,omitempty"`
	// Failure says what made this a bad restart.
	Failure string `json:"failure,omitempty"`
	// NodeLost is set if the restart ended without the node.
	NodeLost bool `json:"nodeLost,omitempty"`
	// Then is the outcome to record after the undo of a restart that did not scrub.
	Then Outcome `json:"then,omitzero"`
	// BackOff is set if the next try must wait, as after a drain that ran out of time.
	BackOff bool `json:"timedOut,omitempty"`
}

// NewBoot reports whether a Node's boot ID is from after the restart.
func (r Restart) NewBoot(bootID string) bool { return bootID != "" && bootID != r.BootID }

// UnderWay reports whether the record shows a restart that has not ended.
func (r *Record) UnderWay() bool {
	return r != nil && r.Restart != nil && r.Restart.Step != RestartFailed
}

// NodeLost reports whether the record shows a restart that ended without its node.
func (r *Record) NodeLost() bool {
	return r != nil && r.Restart != nil && r.Restart.Step == RestartFailed && r.Restart.NodeLost
}

// Drifted reports whether the record shows userdata that is back after a scrub.
func (r *Record) Drifted() bool { return r != nil && r.Scrub != nil && r.Scrub.Drifted }

// Stamp returns t as it reads back from storage.
func Stamp(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }

// Decode reads one of our stored formats, and refuses a version that this release does not know.
func Decode[T any](text string) (*T, error) {
	var head struct {
		Version int `json:"version"`
	}
	switch err := json.Unmarshal([]byte(text), &head); {
	case err != nil:
		return nil, fmt.Errorf("not valid JSON: %w", err)
	case head.Version > Version:
		return nil, fmt.Errorf("format version %d is from a later release, and this one reads up to %d: upgrade userdata-scrubber", head.Version, Version)
	case head.Version < FirstVersion:
		return nil, fmt.Errorf("format version %d does not exist", head.Version)
	}
	value := new(T)
	if err := json.Unmarshal([]byte(text), value); err != nil {
		return nil, fmt.Errorf("not in format version %d: %w", head.Version, err)
	}
	return value, nil
}

// Parse reads the annotation's value.
func Parse(text string) (*Record, error) {
	r, err := Decode[Record](text)
	if err != nil {
		return nil, fmt.Errorf("annotation %s: %w", Annotation, err)
	}
	return r, nil
}

// Format returns the version that the record is written in. A reader of format 1 would take a drifted VM for a scrubbed one.
func (r Record) Format() int {
	if r.Drifted() {
		return Version
	}
	return FirstVersion
}

// Encode returns the annotation's value.
func (r Record) Encode() (string, error) {
	r.Version = r.Format()
	data, err := json.Marshal(r)
	return string(data), err
}
