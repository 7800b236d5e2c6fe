package restarts

import (
	"fmt"
	"testing"
)

// An operator who is paged for a stopped VM runs these first.
func TestExplainAndAuditShowARestartUnderWay(t *testing.T) {
	b := newBench(t)
	b.start()
	all := b.holdAt(atDrain, atStopping, atStart, atBoot)
	for _, h := range all {
		b.command(t, fmt.Sprintf("The restart under way goes on from the step %s.", h.step), "explain", h.m.Name)
		b.command(t, fmt.Sprintf(",Restarting,%s,", h.step), "audit", "--output=csv", "--pool="+h.m.Pool.Name)
	}
	for _, h := range all {
		h.finish(endedWell)
	}
}
