package cycle

import (
	"errors"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// Effect is one piece of I/O. A pass is the effects up to a Wait or a SaveAndWait.
type Effect uint8

// The effects, each with the fields of Reply that it sets besides Err.
const (
	// Wait sleeps for the poll interval.
	Wait Effect = iota
	SaveAndWait
	// Save brings the ledger, and then the record, up to the state. It sends nothing if they are.
	Save
	// Review asks the plan whether the restart may go on, with the Node as it is now: CallOff, Hold, BootID, Tainted.
	Review
	// ReviewCached is Review with the cached Node.
	ReviewCached
	// Mark puts our marks on the Node that Review read: Daemons.
	Mark
	// Evict makes one pass of evictions: Hold names what is left; CallOff, BackOff, Progress.
	Evict
	// Exclude takes the node out of the load balancers, if there may be any: Excluded, or Hold.
	Exclude
	// Examine reads the VM and proves its identity, for the next Review: Status.
	Examine
	// CheckDrain answers as Evict, and evicts nothing.
	CheckDrain
	Stop
	// ReadPower reads the power state: Status.
	ReadPower
	// Write sends the wanted userdata: Digest.
	Write
	// ReadBack reads the userdata: Digest.
	ReadBack
	Start
	// ReadNode looks whether the node is back: BootID, even after an error; Hold names what it lacks.
	ReadNode
	Unmark
	// Conclude stores the final record, and frees the slot.
	Conclude
	// Done means that this process has nothing left to do.
	Done
)

// ErrUnlisted is Save's error where the ledger has lost a restart that may not be put back.
var ErrUnlisted = errors.New("the ledger does not list it")

// Reply is the result of an effect.
type Reply struct {
	Err error
	// CallOff is the outcome to undo the restart for, and BackOff is set if the next must wait.
	CallOff record.Outcome
	BackOff bool
	// Hold says why the step must wait.
	Hold              string
	BootID            string
	Tainted, Excluded bool
	Daemons           []string
	Progress          *record.DrainProgress
	Status            cloud.Status
	Digest            string
}

// Observation is the reply to the last effect, with what the caches show now.
type Observation struct {
	Reply
	Machine Machine
	// Node is the cached one.
	Node Node
	// Want is the digest of what the userdata should become, and MayWrite says whether the settings allow that.
	Want     string
	MayWrite bool
	// Exiting is set once the process is ending. It then writes to no API server, since it may no longer lead.
	Exiting bool
}

// Machine is what the watch has shown of the Machine. MCM can fail and delete one between two passes.
type Machine struct {
	// Exists is set while there is a Machine with our VM.
	Exists, Failed, Deleting bool
	// Missed is set if it was already going when this process took over, and Seen unless it had gone by then.
	Missed, Seen bool
	// Away is set while MCM has not seen its node come back.
	Away bool
	// Retired is set if its removal was asked for, as in a rollout.
	Retired bool
	// Replicas is its MachineDeployment's size, and Peak the largest since the last observation.
	Replicas, Peak int32
	HealthTimeout  time.Duration
}

// Node is a Node's state. The zero value stands for one that is not known.
type Node struct {
	BootID   string
	NotReady bool
}
