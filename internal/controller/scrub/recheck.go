package scrub

import (
	"cmp"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// recheckSkipsAfter is for skips whose cause is in the cloud, where no watch shows that it has gone.
const recheckSkipsAfter = time.Hour

// nextRecheck returns when the VM of a final record is read again, or the zero time.
func (s *state) nextRecheck(in plan.Input, r *record.Record) time.Time {
	next := in.NextRecheck(r)
	if r.Reason == record.StopProtected || r.Reason == record.MayNotStart || r.Reason == record.NoGuestAgent {
		next = in.Now.Add(recheckSkipsAfter)
	}
	if next.IsZero() {
		return next
	}
	s.recheckAt = cmp.Or(s.recheckAt, next)
	return s.recheckAt
}

// Booted must be told of each new boot that a Node shows. Only a record with no boot ID needs that.
func (c *Controller) Booted(name string) {
	if m := c.source.Machines.Get(c.source.Key(name)); m != nil && plan.Rechecked(m.OwnRecord()) && m.Record.Scrub.BootID == "" {
		c.update(m, func(s *state) { s.recheckAt = c.source.Clock.Now() })
	}
}
