package restart

import (
	"context"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// start never gives up: only followVM and followMachine end this step.
func (c *cycle) start(ctx context.Context) error {
	if c.status.Power == cloud.Pending {
		return nil
	}
	return c.sendStart(ctx)
}

// startDue paces the starts: EC2 allows few a second, and MCM shares them.
func (c *cycle) startDue() bool {
	return time.Since(c.startedAt) >= min(5*c.PollInterval, 2*MaxPollInterval)
}

func (c *cycle) sendStart(ctx context.Context) error {
	if !c.startDue() {
		return nil
	}
	again := !c.startedAt.IsZero()
	c.startedAt = time.Now()
	err := c.call(ctx, func(s cloud.Switch) error { return s.Start(ctx, c.Instance) })
	switch {
	case err != nil:
		c.detail = err.Error()
	case again && c.status.Power == cloud.Stopped && c.status.Cause != "":
		c.detail = "it was still or again stopped (" + c.status.Cause + ")"
	}
	return err
}
