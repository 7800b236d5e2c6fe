package restart

import (
	"cmp"
	"context"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

// followVM reads the VM's power state, where the step depends on it, and skips the steps that are behind us.
func (c *cycle) followVM(ctx context.Context) error {
	c.current, c.connectErr = nil, nil
	if !c.powerPending() && (c.Step != record.WaitForNode || c.booted) {
		return nil
	}
	var status cloud.Status
	err := c.call(ctx, func(s cloud.Switch) (err error) {
		status, err = s.Status(ctx, c.Instance)
		return err
	})
	if c.status = status; err != nil {
		c.unreadableSince = cmp.Or(c.unreadableSince, time.Now())
		if c.machine() == nil && !passing(err) && time.Since(c.unreadableSince) > c.readLag() {
			c.Step = record.Undo // the VM went with its Machine, or the class did
		}
		return err
	}
	c.unreadableSince = time.Time{}

	switch relaunched := !status.LaunchedAt.Equal(c.LaunchedAt); {
	case status.Power == cloud.Terminated:
		if c.machine() != nil {
			c.NodeLost = true
			c.fail("the VM was terminated")
		}
		c.Step = record.Undo
	case c.Step == record.WaitForNode:
	case status.Power == cloud.Running && (relaunched || c.Step == record.Start && c.bootedSince(c.Source.Node(c.Node))):
		c.Step = record.WaitForNode
	case status.Power == cloud.Pending && relaunched:
		c.Step = record.Start
	case relaunched && !c.stopSent && c.bootedSince(c.hurriedNode(ctx)):
		// The record is old: the VM has run since, so this stop is someone else's.
		c.Step = record.WaitForNode
	}
	return nil
}

// call makes a cloud call with the class's credentials. If those are gone or
// refused, it tries the last that worked: a bad rotation must not strand a VM.
func (c *cycle) call(ctx context.Context, do func(cloud.Switch) error) error {
	if c.current == nil && c.connectErr == nil {
		_, c.connectErr = c.connect(ctx)
	}
	err := c.connectErr
	if err == nil {
		if err = do(c.current); err == nil {
			c.proven = c.current
		}
	}
	kind := cloud.KindOf(err)
	rejected := c.connectErr != nil || kind == cloud.InvalidCredentials || kind == cloud.Forbidden || kind == cloud.NotFound
	if rejected && c.proven != nil && c.proven != c.current {
		return do(c.proven)
	}
	return err
}

func (c *cycle) connect(ctx context.Context) (*provider.Connection, error) {
	class := c.Source.Classes.Get(c.Source.Key(c.Class))
	if m := c.machine(); m != nil {
		class = cmp.Or(c.Source.Class(m), class)
	}
	if c.proven != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, hurriedTimeout)
		defer cancel()
	}
	connection, err := c.Source.Connect(ctx, class)
	if err != nil {
		return nil, err
	}
	current, ok := connection.Client.(cloud.Switch)
	if !ok {
		return nil, cloud.Errorf(cloud.InvalidClass, "the VMs of %s are not restarted", connection.Provider())
	}
	c.current = current
	return connection, nil
}

// passing reports whether an error is likely to go away by itself.
func passing(err error) bool {
	kind := cloud.KindOf(err)
	return kind == cloud.Transient || kind == cloud.Throttled || kind == cloud.Conflict
}

// refused reports whether trying again is pointless.
func refused(err error) bool {
	kind := cloud.KindOf(err)
	return kind == cloud.Forbidden || kind == cloud.Refused
}
