package plan

import (
	"slices"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// usualOutage is how long an ordinary VM may take from the stop to a Ready node.
const usualOutage = 3 * time.Minute

// Guard is one reason not to restart a VM.
type Guard struct {
	Name string
	// Unmet returns the zero Outcome if the guard lets the restart through.
	Unmet func(Input) record.Outcome
}

// Never holds the guards that only a change of settings can lift. They need Input.VM.
var Never = []Guard{
	{"RestartAllowed", restartAllowed},
	{"NotSpot", hazard(cloud.SpotInstance, "It is scrubbed only by being replaced.")},
	{"NoLocalDisks", noLocalDisks},
	{"NotStopProtected", hazard(cloud.StopProtected, "Lift the protection to have it scrubbed.")},
	{"StartsAgain", hazard(cloud.MayNotStart, "It is scrubbed only by being replaced.")},
	{"Replaceable", replaceable},
	{"BootsInTime", bootsInTime},
	{"NotControlPlane", notControlPlane},
}

func skipped(reason record.Reason, format string, args ...any) record.Outcome {
	return record.Outcomef(record.Skipped, reason, format, args...)
}

func restartAllowed(in Input) record.Outcome {
	switch risky := slices.ContainsFunc(in.VM.Slots, func(slot Slot) bool { return slot.Risky }); {
	case in.Policy.Restart == policy.Never:
		return skipped(record.RestartForbidden, "This cloud needs a restart, and the policy says restart: never. Set allow or if-risky to have it scrubbed.")
	case in.Policy.Restart == policy.IfRisky && !risky:
		return skipped(record.RestartForbidden, "The policy says restart: if-risky, and nothing was found in the userdata that reruns at boot, "+
			"nor a private key or cloud credential. Set allow to have it scrubbed.")
	}
	return record.Outcome{}
}

func hazard(kind cloud.HazardKind, advice string) func(Input) record.Outcome {
	return func(in Input) record.Outcome {
		for _, h := range in.VM.Hazards {
			if h.Kind == kind {
				return skipped(record.Reason(kind), "The VM is not stopped, because %s. %s", h.Detail, advice)
			}
		}
		return record.Outcome{}
	}
}

func noLocalDisks(in Input) record.Outcome {
	if in.Policy.Accepts(policy.LocalDisks) {
		return record.Outcome{}
	}
	return hazard(cloud.LocalDisks, "If the node can do without their data, set accept-risks: local-disks.")(in)
}

func replaceable(in Input) record.Outcome {
	if !in.Machine.NoHealthTimeout || in.Policy.Accepts(policy.NoReplacement) {
		return record.Outcome{}
	}
	return skipped(record.NoReplacement, "The health timeout is disabled, so MCM would not replace the machine if it did not come back. "+
		"If you would repair it by hand, set accept-risks: no-replacement.")
}

func bootsInTime(in Input) record.Outcome {
	needed := usualOutage
	for _, h := range in.VM.Hazards {
		if h.Kind != cloud.SlowBoot {
			continue
		}
		if needed = h.BootTime + usualOutage; in.RestartTimeout < needed {
			return skipped(record.SlowBoot, "The VM is not stopped, because %s. Raise --restart-timeout and the pool's health timeout to %s to have it scrubbed.", h.Detail, needed)
		}
	}
	if !in.Machine.NoHealthTimeout && in.Machine.HealthTimeout < needed {
		return skipped(record.SlowBoot, "A restart of this VM may take %s, and MCM would replace the machine after %s. Raise the pool's health timeout to have it scrubbed.",
			needed, in.Machine.HealthTimeout)
	}
	return record.Outcome{}
}

func notControlPlane(in Input) record.Outcome {
	if in.Node == nil || !in.Node.ControlPlane {
		return record.Outcome{}
	}
	return skipped(record.ControlPlaneNode, "Node %s is part of the control plane, which a restart depends on. It is scrubbed only by being replaced.", in.Node.Name)
}
