package admission

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/userdata-scrubber/userdata-scrubber/internal/drain"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
)

// weigh returns the choice with the fewest pods to evict whose drain may begin, with its forecast, or nil.
// Each candidate's pods are counted once, and whole forecasts are made only until one is good.
func (c *Controller) weigh(ctx context.Context, choices []choice) (*choice, error) {
	reader := drain.NewReader(ctx, c.source.Target, true)
	for i := range choices {
		if choices[i].Forecast == nil {
			c.note(&choices[i], reader, plan.DrainOf(choices[i].in).Glance(reader))
		}
		if reader.Err != nil {
			return nil, reader.Err
		}
		if choices[i].Forecast.Pods == 0 {
			choices = choices[:i+1] // no later one can be better
			break
		}
	}
	slices.SortStableFunc(choices, func(a, b choice) int {
		return cmp.Or(comparePriority(&a.Candidate, &b.Candidate), cmp.Compare(a.Forecast.Pods, b.Forecast.Pods))
	})
	for _, next := range choices {
		d := plan.DrainOf(next.in)
		if c.note(&next, reader, d.Glance(reader)) && c.note(&next, reader, reader.Forecast(d)) {
			if missing := next.Forecast.Missing; len(missing) > 0 {
				log.FromContext(ctx).Info("The drain is judged without some rights in the target cluster", "machine", next.Name, "missing", missing)
			}
			return &next, nil
		}
	}
	return nil, reader.Err
}

// note keeps a forecast that the reader made without an error, and reports whether it lets the restart go on.
func (c *Controller) note(next *choice, reader *drain.Reader, forecast *drain.Forecast) (good bool) {
	if reader.Err != nil {
		return false
	}
	next.Forecast, next.in.Drain = forecast, forecast
	p := plan.Decide(next.in)
	// The more machines wait, the less often each is looked at, and least often one that time will free.
	patience := min(1+c.Candidates.len()/shortlist, maxPatience)
	if !p.RetryAt.IsZero() {
		patience = max(patience, maxPatience/4)
	}
	due := next.in.Now.Add(time.Duration(patience*slowPolls) * c.pollInterval)
	c.Candidates.update(next.Name, func(candidate *Candidate) { candidate.Forecast, candidate.ForecastDue = forecast, due })
	if p.Action != plan.Restart {
		c.Candidates.OnChange(next.Name)
	}
	return p.Action == plan.Restart
}

// followRecovery takes the workloads that have recovered off the ledger, and reports whether any is left.
func (c *Controller) followRecovery(ctx context.Context, now time.Time) (waiting bool, err error) {
	l, _ := c.source.Ledger()
	if l == nil || l.Recovery.Until.IsZero() {
		return false, nil
	}
	reader := drain.NewReader(ctx, c.source.Target, true)
	left := drain.Recovering(reader, l.Recovering(now))
	if reader.Err != nil || len(left) > 0 && maps.Equal(left, l.Recovery.Workloads) {
		return true, reader.Err
	}
	return len(left) > 0, c.source.UpdateLedger(ctx, func(latest *ledger.Ledger) error {
		switch {
		case !latest.Recovery.Until.Equal(l.Recovery.Until): // another drain has ended meanwhile
		case len(left) == 0:
			latest.Recovery = ledger.Recovery{}
		default:
			latest.Recovery.Workloads = left
		}
		return nil
	})
}
