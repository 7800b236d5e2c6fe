package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// restartChecks are for a cloud that changes userdata only while the VM is stopped. They stop it once.
var restartChecks = []check{
	{"a write to a running VM is a Conflict", func(s *subject, ctx context.Context) error {
		return wantKind(s.power().SetUserData(ctx, s.ref.ProviderID, s.slot().Value), cloud.Conflict)
	}},
	{"a start of a running VM does nothing", func(s *subject, ctx context.Context) error {
		return errors.Join(s.power().Start(ctx, s.ref.ProviderID), s.untouched(ctx))
	}},
	{"a stop ends in stopped", (*subject).stop},
	{"a second stop does nothing", (*subject).stop},
	{"any bytes are read back", func(s *subject, ctx context.Context) error {
		return s.setStopped(ctx, append(script("binary"), '#', 0, 0xfb, 0xff))
	}},
	{"the largest value fits", func(s *subject, ctx context.Context) error {
		return s.setStopped(ctx, padded(s.driver.MaxUserData()))
	}},
	{"a larger value is Refused", func(s *subject, ctx context.Context) error {
		return wantKind(s.setStopped(ctx, padded(s.driver.MaxUserData()+1)), cloud.Refused)
	}},
	{"the empty value clears the userdata", func(s *subject, ctx context.Context) error { return s.setStopped(ctx, s.slot().Blank) }},
}

// power relies on the contract that the client of a Stoppable is a Switch.
func (s *subject) power() cloud.Switch { return s.client.(cloud.Switch) }

func (s *subject) stop(ctx context.Context) error {
	// An interrupt must not cut the call short, or nobody would know whether it arrived.
	err := s.power().Stop(context.WithoutCancel(ctx), s.ref.ProviderID)
	s.stopped = s.stopped || err == nil || cloud.KindOf(err) == cloud.Transient
	if err != nil {
		return err
	}
	return s.awaitStopped(ctx)
}

func (s *subject) awaitStopped(ctx context.Context) error {
	return s.eventually(ctx, func() error {
		status, err := s.power().Status(ctx, s.ref.ProviderID)
		if err == nil && status.Power != cloud.Stopped {
			return fmt.Errorf("the VM is still %s", status.Power)
		}
		return err
	})
}

func (s *subject) setStopped(ctx context.Context, value []byte) error {
	s.written = true
	if err := cloud.Patiently(ctx, func() error { return s.power().SetUserData(ctx, s.ref.ProviderID, value) }); err != nil {
		return err
	}
	return s.eventually(ctx, func() error {
		got, err := s.power().UserData(ctx, s.ref.ProviderID)
		if err == nil && !bytes.Equal(got, value) {
			return fmt.Errorf("%d bytes were written, and %d others read", len(value), len(got))
		}
		return err
	})
}

// restoreStopped starts the VM whether or not its userdata could be put back.
// It also checks that a start shows in the launch time and keeps the userdata.
func (s *subject) restoreStopped(ctx context.Context) error {
	if !s.stopped {
		return s.untouched(ctx)
	}
	restoreErr := s.awaitStopped(ctx)
	if restoreErr == nil && s.written {
		restoreErr = s.setStopped(ctx, s.slot().Value)
	}
	err := s.eventually(ctx, func() error {
		startErr := s.power().Start(ctx, s.ref.ProviderID)
		status, err := s.power().Status(ctx, s.ref.ProviderID)
		if err == nil && status.Power == cloud.Running && status.LaunchedAt.After(s.found.Status.LaunchedAt) {
			return nil
		}
		return errors.Join(fmt.Errorf("no new launch was seen, so start the VM by hand; it is %s %s", status.Power, status.Cause), startErr, err)
	})
	if err != nil || restoreErr != nil {
		return errors.Join(err, restoreErr)
	}
	return s.holds(ctx, s.slot().Value)
}
