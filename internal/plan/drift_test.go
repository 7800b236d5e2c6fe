package plan

import (
	"fmt"
	"testing"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

func TestRechecksAreSpreadOutInGroupsThatANewProcessKeeps(t *testing.T) {
	const size = 5000
	scrubbed := &record.Record{Outcome: record.Outcome{State: record.Scrubbed}, Scrub: &record.Scrub{}}
	start := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	in := Input{Settings: DefaultSettings(), Policy: policy.Policy{Mode: policy.Enforce}, Deployment: &view.Deployment{Replicas: size}}
	turns, hours := map[time.Time]int{}, map[int]bool{}
	for i := range size {
		in.Machine, in.Now = &view.Machine{Class: "web"}, start
		in.Machine.Name = fmt.Sprint("web-", i)
		turn := in.NextRecheck(scrubbed)
		if wait := turn.Sub(start); wait < 14*time.Minute || wait > 24*time.Hour {
			t.Fatalf("%s is read after %s", in.Machine.Name, wait)
		}
		turns[turn]++
		hours[turn.Hour()] = true
		if in.Now = start.Add(time.Hour); turn.Sub(in.Now) > time.Hour && !in.NextRecheck(scrubbed).Equal(turn) {
			t.Fatalf("a later process moves the turn of %s", in.Machine.Name)
		}
	}
	if len(turns) < 40 || len(turns) > 50 || len(hours) < 15 {
		t.Errorf("%d machines are read in %d groups, in %d hours of the day", size, len(turns), len(hours))
	}
}
