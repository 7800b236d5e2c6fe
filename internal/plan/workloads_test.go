package plan

import (
	"strings"
	"testing"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/drain"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

func forecast(f drain.Forecast) func(*Input) { return func(in *Input) { in.Drain = &f } }

func accepting(risk policy.Risk) func(*Input) {
	return func(in *Input) { in.Policy.Risks = []policy.Risk{risk} }
}

func aged(age time.Duration) func(*Input) {
	return func(in *Input) {
		in.Policy.MinAge, in.Machine.Created, in.Drain = policy.Age(24*time.Hour), noon.Add(-age), &drain.Forecast{Pods: 1}
	}
}

func underWay(in *Input) { in.UnderWay = true }

func TestMinAge(t *testing.T) {
	young := aged(time.Hour)
	check(t, map[string]decision{
		"young":                   restarting("Waiting/TooYoung", young),
		"just old enough":         restarting("Restart", aged(24*time.Hour)),
		"nothing to evict":        restarting("Restart", young, forecast(drain.Forecast{})),
		"mode set on the Machine": restarting("Restart", young, func(in *Input) { in.Policy.Sources = map[policy.Key]policy.Source{policy.KeyMode: policy.FromMachine} }),
		"0, and a clock ahead":    restarting("Restart", aged(-time.Minute), func(in *Input) { in.Policy.MinAge = 0 }),
		"risky userdata":          {aws("#cloud-config\nbootcmd: [reboot]\n"), young, "Restart"},
		"a live scrub":            {gcp(script), young, "Write"},
	})
	in := ready(aws(script))
	young(&in)
	if p := Decide(in); !p.RetryAt.Equal(noon.Add(23*time.Hour)) || !strings.Contains(p.Record.Message, "until 2027-01-05T11:00:00Z") {
		t.Errorf("got %q until %s", p.Record.Message, p.RetryAt)
	}
	in.DryRun = true
	if p := Decide(in); summary(p) != "WouldScrub/WithRestart" || !strings.Contains(p.Record.Message, "would wait for TooYoung") {
		t.Errorf("a dry run gave %s: %s", summary(p), p.Record.Message)
	}
}

func TestWorkloadsHoldARestartBack(t *testing.T) {
	const web = "shop/Deployment/web"
	recovering := func(ago time.Duration) func(*Input) {
		return func(in *Input) {
			in.Ledger.AwaitRecovery(&record.DrainProgress{Workloads: map[record.Workload]int{web: 2}}, noon.Add(-ago), 10*time.Minute)
		}
	}
	unready := forecast(drain.Forecast{Blocker: "pod x", Unready: web})
	check(t, map[string]decision{
		"no room":                             restarting("Waiting/NoRoom", forecast(drain.Forecast{NoRoom: "pod x"})),
		"a competing drain":                   restarting("Waiting/WorkloadsRecovering", forecast(drain.Forecast{Rival: "c", Blocker: "pod x", NoRoom: "pod y"})),
		"the last drain's workloads":          restarting("Waiting/WorkloadsRecovering", recovering(time.Minute)),
		"for the drain timeout only":          restarting("Restart", recovering(10*time.Minute)),
		"not with downtime accepted":          restarting("Restart", recovering(time.Minute), accepting(policy.Downtime)),
		"nor in mid-drain":                    restarting("Restart", recovering(time.Minute), underWay),
		"a blocker that is recovering":        restarting("Waiting/WorkloadsRecovering", recovering(time.Minute), unready),
		"blocks where that is not waited for": restarting("Waiting/DrainBlocked", recovering(time.Minute), unready, accepting(policy.Downtime)),
		"a missing right":                     restarting("Restart", forecast(drain.Forecast{Missing: []string{"get deployments/scale"}})),
	})
}

func TestMCMMustBeAbleToHeal(t *testing.T) {
	// The machine's own node is one of all.
	cluster := func(down, all int) func(*Input) {
		return func(in *Input) {
			nodes := []*view.Node{in.Node}
			for i := 1; i < all; i++ {
				nodes = append(nodes, &view.Node{Name: string(rune('a' + i)), Ready: i > down})
			}
			in.Fleet = NewFleet(nil, nodes)
		}
	}
	restartOfB := func(in *Input) {
		in.MaxConcurrentRestarts, in.Ledger.Restarts["b"] = 2, ledger.Entry{Restart: record.Restart{Step: record.Cordon, Node: "b"}}
	}
	preserving := func(in *Input) { in.Deployment.PreservesFailed = true }
	check(t, map[string]decision{
		"one of two":                      restarting("Restart", cluster(0, 2)),
		"four of seven":                   restarting("Restart", cluster(3, 7)),
		"three of five":                   restarting("Waiting/ClusterUnhealthy", cluster(2, 5)),
		"in mid-drain":                    restarting("Waiting/ClusterUnhealthy", cluster(2, 5), underWay),
		"a restart counts from the start": restarting("Waiting/ClusterUnhealthy", cluster(0, 3), restartOfB),
		"and only once":                   restarting("Restart", cluster(1, 4), restartOfB),
		"failed machines are preserved":   restarting("Skipped/NoReplacement", preserving),
		"and that is accepted":            restarting("Restart", preserving, accepting(policy.NoReplacement)),
	})
}
