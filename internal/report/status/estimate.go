package status

import (
	"slices"
	"strings"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// longestGap tells the usual wait between two restarts from a pause or a closed window.
const longestGap = 10 * time.Minute

// pace is how a namespace's restarts have gone so far.
type pace struct {
	// cloud is the one that needed them.
	cloud string
	// each is the median time of a restart with the wait before it.
	each  time.Duration
	limit int
}

func paceOf(machines []*view.Machine, limit int) pace {
	p := pace{limit: limit}
	var done []*record.Scrub
	for _, m := range machines {
		if stored := m.OwnRecord(); stored != nil && stored.Scrub != nil && stored.Scrub.RestartSeconds > 0 {
			p.cloud, done = cloudOf(m), append(done, stored.Scrub)
		}
	}
	slices.SortFunc(done, func(a, b *record.Scrub) int { return a.Time.Compare(b.Time) })
	times := make([]time.Duration, len(done))
	for i, scrub := range done {
		times[i] = time.Duration(scrub.RestartSeconds) * time.Second
		if gap := scrub.Time.Sub(done[max(i-1, 0)].Time) - times[i]; gap > 0 && gap < longestGap {
			times[i] += gap
		}
	}
	if slices.Sort(times); len(times) > 0 {
		p.each = times[len(times)/2]
	}
	return p
}

// secondsFor estimates the time for the restarts that these machines still need. One under way counts as half done.
func (p pace) secondsFor(machines []*view.Machine) int {
	var count, work float64
	for _, m := range machines {
		switch stored := m.OwnRecord(); {
		case stored.UnderWay():
			count, work = count+1, work+0.5
		case stored != nil && stored.State == record.Waiting && cloudOf(m) == p.cloud:
			count, work = count+1, work+1
		}
	}
	if count == 0 || p.limit == 0 {
		return 0
	}
	return int(work * p.each.Seconds() / min(count, float64(p.limit)))
}

func cloudOf(m *view.Machine) string {
	scheme, _, _ := strings.Cut(m.ProviderID, ":")
	return scheme
}
