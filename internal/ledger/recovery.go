package ledger

import (
	"maps"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// Recovery is what the next drain waits for. Its map is replaced, and never changed in place.
type Recovery struct {
	// Workloads holds how many ready replicas each had before the drain that disturbed it.
	Workloads map[record.Workload]int `json:"workloads"`
	// Until is when the wait ends in any case.
	Until time.Time `json:"until"`
}

// Recovering returns the workloads that a drain must wait for now. l may be nil.
func (l *Ledger) Recovering(now time.Time) map[record.Workload]int {
	if l == nil || !l.Recovery.Until.After(now) {
		return nil
	}
	return l.Recovery.Workloads
}

// AwaitRecovery adds the workloads of a drain that has ended. progress may be nil.
func (l *Ledger) AwaitRecovery(progress *record.DrainProgress, now time.Time, timeout time.Duration) {
	if progress != nil && len(progress.Workloads) > 0 {
		workloads := maps.Clone(progress.Workloads)
		maps.Copy(workloads, l.Recovering(now))
		l.Recovery = Recovery{Workloads: workloads, Until: record.Stamp(now.Add(timeout))}
	}
}
