package restart

import (
	"bytes"
	"cmp"
	"context"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// write ends in Start whatever happens, and within half the read lag.
func (c *cycle) write(ctx context.Context) error {
	value, wanted := c.value()
	if !wanted {
		c.Then, c.Step = cmp.Or(c.Then, abandoned("the machine was no longer to be scrubbed once it had stopped")), record.Start
		return nil
	}
	c.writeSince = cmp.Or(c.writeSince, time.Now())
	outOfTime := time.Since(c.writeSince) > c.readLag()/2
	if c.sent == nil || !bytes.Equal(*c.sent, value) {
		err := c.call(ctx, func(s cloud.Switch) error { return s.SetUserData(ctx, c.Instance, value) })
		if err != nil && (refused(err) || outOfTime) {
			c.fail("the userdata could not be written (%v)", err)
			c.Step = record.Start
		}
		if err != nil {
			c.detail = err.Error()
			return err
		}
		c.sent = &value
	}
	err := c.readBack(ctx, value)
	// An unconfirmed write is read once more when the node is back.
	if c.Written != nil || outOfTime {
		c.Step = record.Start
	}
	return err
}

// value returns what the userdata should become, and whether we may write it now.
func (c *cycle) value() (value []byte, wanted bool) {
	m := c.machine()
	if m == nil {
		return nil, false
	}
	in := c.Source.Input(m, time.Now())
	return []byte(in.Policy.Replacement), in.Policy.Err == nil && in.Policy.Mode == policy.Enforce && !in.DryRun
}

func (c *cycle) readBack(ctx context.Context, want []byte) error {
	return c.call(ctx, func(s cloud.Switch) error {
		got, err := s.UserData(ctx, c.Instance)
		if err == nil && bytes.Equal(got, want) {
			c.Written = new(plan.Digest(want))
		}
		return err
	})
}
