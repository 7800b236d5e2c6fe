package plan

import (
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// usualOutage is how long an ordinary VM may take from the stop to a Ready node.
const usualOutage = 3 * time.Minute

// Never holds the guards that only a change of settings can lift.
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

func skipped(reason record.Reason, format string, args ...any) record.Verdict {
	return record.Failf(record.Skipped, reason, format, args...)
}

func restartAllowed(in Input) record.Verdict {
	switch {
	case in.Policy.Restart == policy.Never:
		return skipped(record.RestartForbidden, "This cloud needs a restart, and the policy says restart: never. Set allow or if-risky to have it scrubbed.")
	case in.Policy.Restart == policy.Allow:
	case in.VM == nil:
		return unknown
	case !in.VM.Risky():
		return skipped(record.RestartForbidden, "The policy says restart: if-risky, and nothing was found in the userdata that reruns at boot, "+
			"nor a private key or cloud credential. Set allow to have it scrubbed.")
	}
	return pass
}

func hazard(kind cloud.HazardKind, advice string) func(Input) record.Verdict {
	return func(in Input) record.Verdict {
		if in.VM == nil {
			return unknown
		}
		for _, h := range in.VM.Hazards {
			if h.Kind == kind {
				return skipped(record.Reason(kind), "The VM is not stopped, because %s. %s", h.Detail, advice)
			}
		}
		return pass
	}
}

func noLocalDisks(in Input) record.Verdict {
	if in.Policy.Accepts(policy.LocalDisks) {
		return pass
	}
	return hazard(cloud.LocalDisks, "If the node can do without their data, set accept-risks: local-disks.")(in)
}

func replaceable(in Input) record.Verdict {
	const advice = " If you would repair it by hand, set accept-risks: no-replacement."
	switch {
	case in.Policy.Accepts(policy.NoReplacement):
	case in.Machine.NoHealthTimeout:
		return skipped(record.NoReplacement, "The health timeout is disabled, so MCM would not replace the machine if it did not come back."+advice)
	case in.Deployment != nil && in.Deployment.PreservesFailed:
		return skipped(record.NoReplacement, "The pool sets autoPreserveFailedMachineMax, so MCM would keep the machine for days if it did not come back."+advice)
	}
	return pass
}

func bootsInTime(in Input) record.Verdict {
	if in.VM == nil {
		return unknown
	}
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
	return pass
}

func notControlPlane(in Input) record.Verdict {
	switch {
	case in.Node == nil:
		return unknown
	case !in.Node.ControlPlane:
		return pass
	}
	return skipped(record.ControlPlaneNode, "Node %s is part of the control plane, which a restart depends on. It is scrubbed only by being replaced.", in.Node.Name)
}
