package status

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

var noon = time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)

func machine(pool, cloud string, state record.State, reason record.Reason) *view.Machine {
	m := &view.Machine{PoolLabel: pool, ProviderID: cloud + "://vm"}
	if state != "" {
		m.Record = &record.Record{Instance: m.ProviderID, Outcome: record.Outcome{State: state, Reason: reason}}
	}
	return m
}

// restarted is a machine whose restart took some minutes, and ended some minutes after noon.
func restarted(took, ended int) *view.Machine {
	m := machine("a", "aws", record.Scrubbed, record.Blanked)
	m.Record.Scrub = &record.Scrub{RestartSeconds: 60 * took, Time: noon.Add(time.Duration(ended) * time.Minute)}
	return m
}

func TestEstimate(t *testing.T) {
	type machines = []*view.Machine
	waiting := machine("a", "aws", record.Waiting, record.RestartLimit)
	underWay := machine("a", "aws", record.Restarting, record.Drain)
	underWay.Record.Restart = &record.Restart{Step: record.Drain}
	for name, c := range map[string]struct {
		machines       machines
		limit, minutes int
	}{
		"no restart so far":               {machines{waiting, underWay}, 1, 0},
		"one at a time":                   {machines{restarted(4, 0), waiting, waiting}, 1, 8},
		"two at a time":                   {machines{restarted(4, 0), waiting, waiting}, 2, 4},
		"more slots than machines":        {machines{restarted(4, 0), waiting}, 5, 4},
		"no slot":                         {machines{restarted(4, 0), waiting}, 0, 0},
		"one under way is half done":      {machines{restarted(4, 0), underWay, waiting}, 1, 6},
		"the wait between two counts":     {machines{restarted(4, 12), restarted(4, 0), restarted(4, 6), waiting}, 1, 6},
		"a closed window does not":        {machines{restarted(4, 0), restarted(4, 1440), waiting}, 1, 4},
		"nor does one slow restart":       {machines{restarted(4, 0), restarted(4, 4), restarted(30, 34), waiting}, 1, 4},
		"another cloud needs no restart":  {machines{restarted(4, 0), machine("b", "gce", record.Waiting, record.Paused)}, 1, 0},
		"nor does a machine that is left": {machines{restarted(4, 0), machine("a", "aws", record.Skipped, record.SpotInstance), machine("a", "aws", "", "")}, 1, 0},
	} {
		if got := summarize("ns", c.machines, &ledger.Ledger{}, c.limit).SecondsLeft; got != 60*c.minutes {
			t.Errorf("%s: got %d s, want %d min", name, got, c.minutes)
		}
	}
}

func TestOnlyARenewedLeaseHasALeader(t *testing.T) {
	lease := &coordinationv1.LeaseSpec{HolderIdentity: new("pod"), LeaseDurationSeconds: new(int32(15)), RenewTime: &metav1.MicroTime{Time: noon}}
	got := []string{leader(lease, noon.Add(15*time.Second)), leader(lease, noon.Add(16*time.Second)), leader(&coordinationv1.LeaseSpec{}, noon), leader(nil, noon)}
	if strings.Join(got, ",") != "pod,,," {
		t.Errorf("got %q", got)
	}
}

func TestText(t *testing.T) {
	foreign, spoiled := restarted(4, 0), machine("b", "aws", "", "")
	foreign.PoolLabel, foreign.ProviderID, spoiled.RecordError = "b", "aws://another", errors.New("x")
	machines := []*view.Machine{
		restarted(4, 0), machine("a", "aws", record.Skipped, record.SpotInstance),
		machine("a", "aws", record.Waiting, record.Paused), machine("a", "aws", record.Waiting, record.Paused), foreign, spoiled,
	}
	for i, m := range machines {
		m.Name = fmt.Sprint("m", i)
	}
	l := new(ledger.Ledger).Clone()
	l.Pause(ledger.Operator, noon)
	l.Pause(ledger.Gardener, noon)
	l.Restarts["m2"] = ledger.Entry{Pool: "a", Restart: record.Restart{Step: record.Cordon, BeganAt: noon}}
	l.Halts["gone"] = ledger.Halt{Pool: "old", Since: noon, Message: "The node did not\x1b[2J come back in time, and so its Machine was replaced."}
	done := summarize("done", []*view.Machine{restarted(4, 0)}, &ledger.Ledger{}, 1)
	done.Leader = "pod"

	got := Report{Namespaces: []Namespace{done, summarize("web", machines, l, 1)}}.Text(80, noon.Add(5*time.Minute))
	want := strings.ReplaceAll(`2 namespaces: 2 of 7 scrubbed

web: 1 of 6 scrubbed, about 8m of restarts left
  No controller is leading.
  Restarts are paused by gardener (5m ago).
  Every change is paused by operator (5m ago).
  a    █████░░░░░░░░░░░░░░░  1 of 4 scrubbed, about 8m left
    2 Waiting/Paused, 1 Skipped/SpotInstance
    Restarting m2: Cordon (5m)
  b    ░░░░░░░░░░░░░░░░░░░░  0 of 2 scrubbed
    1 NoRecord, 1 UnreadableRecord
  old  ░░░░░░░░░░░░░░░░░░░░  0 of 0 scrubbed
    HALTED 5m ago by gone: The node did not\x1b[2J come back in time, and so its
    Machine was replaced. 'userdata-scrubber resume old' lifts that.

done: 1 of 1 scrubbed
  a  ████████████████████  1 of 1 scrubbed
`, "'", "`")
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
	for line := range strings.Lines(Report{Namespaces: []Namespace{summarize("web", machines, l, 1)}}.Text(40, noon)) {
		if utf8.RuneCountInString(line) > 41 {
			t.Errorf("wider than 40 columns: %q", line)
		}
	}
}
