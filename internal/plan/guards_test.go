package plan

import (
	"errors"
	"testing"
	"time"

	mcm "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/drain"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// restarting is a case about an AWS machine that needs a restart.
func restarting(want string, edits ...func(*Input)) decision {
	return decision{aws(script), func(in *Input) {
		for _, edit := range edits {
			edit(in)
		}
	}, want}
}

func TestNever(t *testing.T) {
	has := func(kind cloud.HazardKind) func(*Input) {
		return func(in *Input) { in.VM.Hazards = []cloud.Hazard{{Kind: kind, BootTime: 20 * time.Minute}} }
	}
	acceptAll := func(in *Input) { in.Policy.Risks = []policy.Risk{policy.LocalDisks, policy.NoReplacement} }
	noTimeout := func(in *Input) { in.Machine.NoHealthTimeout = true }
	ifRisky := func(in *Input) { in.Policy.Restart = policy.IfRisky }
	longHealth := func(in *Input) { in.Machine.HealthTimeout = time.Hour }
	longRestart := func(in *Input) { in.RestartTimeout = time.Hour }
	check(t, map[string]decision{
		"nothing in the way":              restarting("Restart"),
		"restart: never":                  restarting("Skipped/RestartForbidden", func(in *Input) { in.Policy.Restart = policy.Never }),
		"if-risky, and harmless":          restarting("Skipped/RestartForbidden", ifRisky),
		"if-risky, and a bootcmd":         {aws("#cloud-config\nbootcmd: [reboot]\n"), ifRisky, "Restart"},
		"spot, whatever is accepted":      restarting("Skipped/SpotInstance", has(cloud.SpotInstance), acceptAll),
		"spot, in a dry run":              restarting("Skipped/SpotInstance", has(cloud.SpotInstance), func(in *Input) { in.DryRun = true }),
		"local disks":                     restarting("Skipped/LocalDisks", has(cloud.LocalDisks)),
		"local disks, accepted":           restarting("Restart", has(cloud.LocalDisks), acceptAll),
		"stop protection":                 restarting("Skipped/StopProtected", has(cloud.StopProtected)),
		"might not start":                 restarting("Skipped/MayNotStart", has(cloud.MayNotStart)),
		"no health timeout":               restarting("Skipped/NoReplacement", noTimeout),
		"no health timeout, accepted":     restarting("Restart", noTimeout, acceptAll),
		"a short health timeout":          restarting("Skipped/SlowBoot", func(in *Input) { in.Machine.HealthTimeout = time.Minute }),
		"bare metal beyond MCM's limit":   restarting("Skipped/SlowBoot", has(cloud.SlowBoot), longRestart),
		"bare metal beyond our limit":     restarting("Skipped/SlowBoot", has(cloud.SlowBoot), longHealth),
		"bare metal within both timeouts": restarting("Restart", has(cloud.SlowBoot), longHealth, longRestart),
		"a control plane node":            restarting("Skipped/ControlPlaneNode", func(in *Input) { in.Node.ControlPlane = true }),
	})
}

func TestNotNow(t *testing.T) {
	neighbour := func(edit func(*view.Machine, *view.Node)) func(*Input) {
		return func(in *Input) {
			m, n := machine("b"), node("b")
			edit(m, n)
			in.Fleet = NewFleet([]*view.Machine{in.Machine, m}, []*view.Node{in.Node, n})
		}
	}
	pending := neighbour(func(m *view.Machine, _ *view.Node) { m.Phase = mcm.MachinePending })
	dedicated := neighbour(func(_ *view.Machine, n *view.Node) { n.Taints = []view.Taint{{Key: "gpu", Effect: "NoSchedule"}} })
	another := func(node string) func(*Input) {
		return func(in *Input) {
			in.Ledger.Restarts["b"] = ledger.Entry{Restart: record.Restart{Step: record.Stop, Node: node}}
		}
	}
	twoAtOnce := func(in *Input) { in.MaxConcurrentRestarts = 2 }
	halt := func(h ledger.Halt) func(*Input) { return func(in *Input) { in.Ledger.Halts["x"] = h } }
	cordoned := func(in *Input) { in.Node.Cordoned = true }
	backoff := func(d time.Duration) func(*Input) {
		return func(in *Input) {
			in.Machine.Record = &record.Record{Instance: in.Machine.ProviderID, NotBefore: noon.Add(d)}
		}
	}
	check(t, map[string]decision{
		"paused":                     restarting("Waiting/Paused", func(in *Input) { in.Ledger.Pause("gardener", noon) }),
		"a pause spares live scrubs": {gcp(script), func(in *Input) { in.Ledger.Pause("gardener", noon) }, "Write"},
		"an unreadable ledger":       restarting("Waiting/Paused", func(in *Input) { in.Ledger, in.LedgerError = nil, errors.New("x") }),
		"its pool halted":            restarting("Waiting/PoolHalted", halt(ledger.Halt{Pool: "pool"})),
		"another pool halted":        restarting("Restart", halt(ledger.Halt{Pool: "other"})),
		"another pool's node lost":   restarting("Waiting/RestartLimit", halt(ledger.Halt{Pool: "other", HoldsSlot: true})),
		"a restart that only its record shows": restarting("Waiting/RestartLimit", neighbour(func(m *view.Machine, _ *view.Node) {
			m.Record = &record.Record{Instance: m.ProviderID, Restart: &record.Restart{Step: record.Start}}
		})),
		"the limit reached":            restarting("Waiting/RestartLimit", another("c")),
		"none allowed, in mid-drain":   restarting("Waiting/RestartLimit", func(in *Input) { in.MaxConcurrentRestarts, in.UnderWay = 0, true }),
		"preserved by annotation":      restarting("Waiting/Preserved", func(in *Input) { in.Machine.Preserve = "when-failed" }),
		"the Node opts out of that":    restarting("Restart", func(in *Input) { in.Machine.Preserve, in.Node.Preserve = "now", "false" }),
		"updating in place":            restarting("Waiting/UpdatingInPlace", func(in *Input) { in.Node.InPlaceMark = "x" }),
		"frozen":                       restarting("Waiting/PoolFrozen", func(in *Input) { in.Deployment.Frozen = true }),
		"rolling":                      restarting("Waiting/PoolRolling", func(in *Input) { in.Deployment.Rolling = true }),
		"about to roll":                restarting("Waiting/PoolRolling", func(in *Input) { in.Deployment.Class = "next" }),
		"scaling":                      restarting("Waiting/PoolUnhealthy", func(in *Input) { in.Deployment.Changing = true }),
		"no MachineDeployment":         restarting("Restart", func(in *Input) { in.Deployment = nil }),
		"its Node marked":              restarting("Waiting/MarkedForDeletion", func(in *Input) { in.Node.DeletionMark = "x" }),
		"chosen by the autoscaler":     restarting("Waiting/MarkedForDeletion", func(in *Input) { in.Deployment.Doomed = []string{"a"} }),
		"cordoned":                     restarting("Waiting/NodeCordoned", cordoned),
		"cordoned by us":               restarting("Restart", cordoned, func(in *Input) { in.Node.OurCordon = true }),
		"a pod would block":            restarting("Waiting/DrainBlocked", func(in *Input) { in.Drain = &drain.Forecast{Blocker: "pod x"} }),
		"backing off":                  restarting("Waiting/DrainBlocked", backoff(time.Second)),
		"backed off":                   restarting("Restart", backoff(0)),
		"the other node cordoned":      restarting("Waiting/NoOtherNode", neighbour(func(_ *view.Machine, n *view.Node) { n.Cordoned = true })),
		"the other node dedicated":     restarting("Waiting/NoOtherNode", dedicated),
		"both nodes dedicated":         restarting("Restart", taint("gpu"), dedicated),
		"the other node just admitted": restarting("Waiting/NoOtherNode", twoAtOnce, another("b")),
		"a sick machine in the pool":   restarting("Waiting/PoolUnhealthy", pending),
		"one that we are restarting":   restarting("Restart", pending, twoAtOnce, another("c")),
		"a sick machine elsewhere":     restarting("Restart", neighbour(func(m *view.Machine, _ *view.Node) { m.Phase, m.PoolLabel = mcm.MachineUnknown, "other" })),
	})
}

func TestWindowSaysWhenToLookAgain(t *testing.T) {
	in := ready(aws(script))
	var err error
	if in.Policy.Window, err = policy.ParseWindow("22:00-04:00"); err != nil {
		t.Fatal(err)
	}
	if p := Decide(in); summary(p) != "Waiting/OutsideWindow" || !p.RetryAt.Equal(noon.Add(10*time.Hour)) {
		t.Errorf("got %s until %s", summary(p), p.RetryAt)
	}
}
