package restarts

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

const (
	// crashRigs is how many restarts run side by side. Each needs a namespace, and so an MCM, of its own.
	crashRigs         = 3
	crashPollInterval = 50 * time.Millisecond
	crashStepDelay    = 10 * time.Millisecond
)

// crashPoint names a call by what it does and by what is stored when it is sent.
// A count of calls would not do, since that varies with the polls and with MCM's writes.
type crashPoint struct {
	op string
	// ledger and record are the steps that each shows, if any.
	ledger, record record.Reason
	stopped        bool
}

func (p crashPoint) String() string {
	return fmt.Sprintf("%s,ledger=%s,record=%s,stopped=%t", p.op, p.ledger, p.record, p.stopped)
}

// crashMishap is one way for a call to go wrong.
type crashMishap struct {
	name  string
	fault func(kill func()) sim.Fault
}

var crashMishaps = []crashMishap{
	{"killed before", func(kill func()) sim.Fault {
		kill()
		return sim.Fault{DropRequest: true}
	}},
	{"killed after", func(kill func()) sim.Fault { return sim.Fault{After: kill, DropReply: true} }},
	{"reply lost", func(func()) sim.Fault { return sim.Fault{DropReply: true} }},
}

func TestCrashAtEveryPoint(t *testing.T) {
	t.Parallel()
	rigs := make([]*crashRig, crashRigs)
	for i := range rigs {
		rigs[i] = newCrashRig(t)
	}
	for _, rig := range rigs {
		rig.awaitMachines()
	}

	points := crashPoints(t, rigs)
	for _, op := range []string{
		"update configmaps", "patch machines", "create events", "patch nodes", "create pods/eviction",
		"DescribeInstances", "DescribeInstanceAttribute", "StopInstances dry run", "StopInstances", "ModifyInstanceAttribute", "StartInstances",
	} {
		if !slices.ContainsFunc(points, func(p crashPoint) bool { return p.op == op }) {
			t.Fatalf("the recording of a clean restart lacks %s: %v", op, points)
		}
	}
	t.Logf("%d points, %d cases", len(points), len(points)*len(crashMishaps))

	cases := make(chan func(*crashRig) bool, len(points)*len(crashMishaps))
	for _, point := range points {
		for _, mishap := range crashMishaps {
			cases <- func(rig *crashRig) bool {
				return t.Run(point.String()+"/"+mishap.name, func(t *testing.T) { rig.strike(t, point, mishap) })
			}
		}
	}
	close(cases)
	var group sync.WaitGroup
	for _, rig := range rigs {
		group.Go(func() {
			for run := range cases {
				if !run(rig) {
					return // the rig is in no state for another case
				}
			}
		})
	}
	group.Wait()
}

// crashPoints has each rig record a restart, and returns the points that most of them came to.
// On a busy machine a request may time out, and lead one restart to a point that no other would find.
func crashPoints(t *testing.T, rigs []*crashRig) (points []crashPoint) {
	t.Helper()
	seen := map[crashPoint]int{}
	for _, rig := range rigs {
		for _, point := range rig.record(t) {
			if seen[point]++; seen[point] == len(rigs)/2+1 {
				points = append(points, point)
			}
		}
	}
	return points
}
