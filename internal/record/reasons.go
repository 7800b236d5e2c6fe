package record

// State is where a Machine stands.
type State string

// The states.
const (
	Waiting    State = "Waiting"
	WouldScrub State = "WouldScrub"
	Restarting State = "Restarting"
	Scrubbed   State = "Scrubbed"
	Skipped    State = "Skipped"
	Failed     State = "Failed"
)

// Reason says why a Machine is in its state.
type Reason string

// Reasons for Waiting: the node has not bootstrapped.
const (
	MachineNotRunning      Reason = "MachineNotRunning"
	NodeMissing            Reason = "NodeMissing"
	NodeMismatch           Reason = "NodeMismatch"
	NodeNotReady           Reason = "NodeNotReady"
	StartupTaint           Reason = "StartupTaint"
	AgentAnnotationMissing Reason = "AgentAnnotationMissing"
	Settling               Reason = "Settling"
)

// Reasons for Waiting: the cloud is not ready.
const (
	Writing          Reason = "Writing"
	VMNotRunning     Reason = "VMNotRunning"
	CloudUnavailable Reason = "CloudUnavailable"
	Throttled        Reason = "Throttled"
)

// CacheStale is a reason for Waiting: the controller's view of a cluster cannot be refreshed.
const CacheStale Reason = "CacheStale"

// Reasons for Waiting: a restart is not allowed now.
const (
	OutsideWindow       Reason = "OutsideWindow"
	Paused              Reason = "Paused"
	PoolHalted          Reason = "PoolHalted"
	RestartLimit        Reason = "RestartLimit"
	NoOtherNode         Reason = "NoOtherNode"
	NodeCordoned        Reason = "NodeCordoned"
	Preserved           Reason = "Preserved"
	UpdatingInPlace     Reason = "UpdatingInPlace"
	MarkedForDeletion   Reason = "MarkedForDeletion"
	PoolRolling         Reason = "PoolRolling"
	PoolFrozen          Reason = "PoolFrozen"
	PoolUnhealthy       Reason = "PoolUnhealthy"
	DrainBlocked        Reason = "DrainBlocked"
	TooYoung            Reason = "TooYoung"
	NoRoom              Reason = "NoRoom"
	WorkloadsRecovering Reason = "WorkloadsRecovering"
	ClusterUnhealthy    Reason = "ClusterUnhealthy"
	// RestartAbandoned follows a restart that was undone with nothing wrong, and will be tried anew.
	RestartAbandoned Reason = "RestartAbandoned"
)

// Wiping is the reason for Waiting while a node wipe is queued or under way.
const Wiping Reason = "Wiping"

// Reasons for WouldScrub.
const (
	Live        Reason = "Live"
	WithRestart Reason = "WithRestart"
)

// Reasons for Restarting: the steps, in order.
const (
	Cordon      Reason = "Cordon"
	Drain       Reason = "Drain"
	Stop        Reason = "Stop"
	Write       Reason = "Write"
	Start       Reason = "Start"
	WaitForNode Reason = "WaitForNode"
	Undo        Reason = "Undo"
)

// Reasons for Scrubbed.
const (
	Blanked          Reason = "Blanked"
	Replaced         Reason = "Replaced"
	AlreadyClean     Reason = "AlreadyClean"
	GuestCopiesWiped Reason = "GuestCopiesWiped"
)

// Reasons for Skipped.
const (
	UnsupportedProvider Reason = "UnsupportedProvider"
	NeededAtBoot        Reason = "NeededAtBoot"
	CustomDataImmutable Reason = "CustomDataImmutable"
	ForeignUserData     Reason = "ForeignUserData"
	NoGuestAgent        Reason = "NoGuestAgent"
	RestartForbidden    Reason = "RestartForbidden"
	NoReplacement       Reason = "NoReplacement"
	ControlPlaneNode    Reason = "ControlPlaneNode"
	SpotInstance        Reason = "SpotInstance"
	LocalDisks          Reason = "LocalDisks"
	StopProtected       Reason = "StopProtected"
	MayNotStart         Reason = "MayNotStart"
	SlowBoot            Reason = "SlowBoot"
)

// Reasons for Failed.
const (
	InvalidPolicy      Reason = "InvalidPolicy"
	InvalidObject      Reason = "InvalidObject"
	AnnotationsFull    Reason = "AnnotationsFull"
	InvalidClass       Reason = "InvalidClass"
	InvalidCredentials Reason = "InvalidCredentials"
	Forbidden          Reason = "Forbidden"
	IdentityMismatch   Reason = "IdentityMismatch"
	VMNotFound         Reason = "VMNotFound"
	CloudRefused       Reason = "CloudRefused"
	NotConfirmed       Reason = "NotConfirmed"
	RestartFailed      Reason = "RestartFailed"
	// Drift is a reason for Waiting too, while the VM is to be scrubbed once more.
	Drift      Reason = "Drift"
	WipeFailed Reason = "WipeFailed"
)

// MarksUnreadable is the reason of an Event, and of no record.
const MarksUnreadable Reason = "MarksUnreadable"
