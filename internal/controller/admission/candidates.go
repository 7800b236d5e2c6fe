package admission

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/drain"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/recorder"
)

// Candidate is a machine whose VM was found to need a restart.
type Candidate struct {
	Name string
	VM   *plan.Observation
	// DrainFailures is the record's count, which sends the machine to the back.
	DrainFailures int
	// Forecast is nil until the drain has been weighed. One that holds it back is made anew at ForecastDue.
	Forecast    *drain.Forecast
	ForecastDue time.Time
	// Backoff follows a try to admit it that failed.
	Backoff recorder.Backoff
}

// forecastHolds reports whether the forecast is recent, and the restart that it competes with, if any, is still under way.
func (c *Candidate) forecastHolds(l *ledger.Ledger, now time.Time) bool {
	return c.ForecastDue.After(now) && (c.Forecast.Rival == "" || l.Restarting(c.Forecast.Rival))
}

// comparePriority puts the machines that have failed last, and of the others those with risky userdata first.
func comparePriority(a, b *Candidate) int {
	harmless := func(c *Candidate) int {
		if c.VM.Risky() {
			return 0
		}
		return 1
	}
	return cmp.Or(cmp.Compare(a.Backoff.Failures, b.Backoff.Failures), cmp.Compare(a.DrainFailures, b.DrainFailures), harmless(a)-harmless(b))
}

// goesBefore is the order in which candidates are weighed.
func goesBefore(a, b *Candidate) int {
	return cmp.Or(comparePriority(a, b), strings.Compare(a.Name, b.Name))
}

// Candidates caches what is known of the machines that wait for a restart, so that waiting costs no cloud call.
// It hands nothing over: until the ledger lists a machine, it is the scrub controller's.
type Candidates struct {
	// OnAdd is called for a new candidate, and OnChange when the admission has found out more about one.
	OnAdd    func()
	OnChange func(name string)

	mu     sync.Mutex
	byName map[string]*Candidate
	sorted []*Candidate
	// shared is the backoff after an error that any candidate would meet, such as a missing right.
	shared recorder.Backoff
}

// Add makes a machine a candidate.
func (c *Candidates) Add(candidate Candidate) {
	c.mu.Lock()
	c.remove(candidate.Name)
	c.insert(&candidate)
	c.mu.Unlock()
	c.OnAdd()
}

// Remove forgets a machine.
func (c *Candidates) Remove(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remove(name)
}

// Get returns a candidate, with the backoff that holds it: its own, or else the shared one.
func (c *Candidates) Get(name string) (candidate Candidate, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byName[name] == nil {
		return candidate, false
	}
	if candidate = *c.byName[name]; !c.shared.Outcome.IsZero() {
		candidate.Backoff = c.shared
	}
	return candidate, true
}

// All yields the candidates in order. One that is added or removed meanwhile may be missed, or cause another to be.
func (c *Candidates) All(yield func(Candidate) bool) {
	for i := 0; ; i++ {
		c.mu.Lock()
		if i >= len(c.sorted) {
			c.mu.Unlock()
			return
		}
		candidate := *c.sorted[i]
		c.mu.Unlock()
		if !yield(candidate) {
			return
		}
	}
}

func (c *Candidates) len() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.sorted)
}

func (c *Candidates) update(name string, edit func(*Candidate)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if candidate := c.byName[name]; candidate != nil {
		c.remove(name)
		edit(candidate)
		c.insert(candidate)
	}
}

func (c *Candidates) insert(candidate *Candidate) {
	if c.byName == nil {
		c.byName = map[string]*Candidate{}
	}
	at, _ := slices.BinarySearchFunc(c.sorted, candidate, goesBefore)
	c.byName[candidate.Name], c.sorted = candidate, slices.Insert(c.sorted, at, candidate)
}

func (c *Candidates) remove(name string) {
	if candidate := c.byName[name]; candidate != nil {
		at, _ := slices.BinarySearchFunc(c.sorted, candidate, goesBefore)
		c.sorted = slices.Delete(c.sorted, at, at+1)
		delete(c.byName, name)
	}
}

// share sets the backoff of all candidates, and tells of each if its outcome is new.
func (c *Candidates) share(backoff recorder.Backoff) {
	c.mu.Lock()
	changed := c.shared.Outcome != backoff.Outcome
	c.shared = backoff
	c.mu.Unlock()
	for candidate := range c.All {
		if !changed {
			return
		}
		c.OnChange(candidate.Name)
	}
}
