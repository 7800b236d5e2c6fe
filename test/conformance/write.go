package conformance

import (
	"context"
	"errors"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// liveChecks are for a cloud that changes userdata while the VM runs.
var liveChecks = []check{
	{"a value is read back byte for byte", func(s *subject, ctx context.Context) error { return s.set(ctx, script("first")) }},
	{"a write from a stale read is a Conflict", (*subject).staleWrite},
	{"the largest value fits", func(s *subject, ctx context.Context) error { return s.set(ctx, padded(s.driver.MaxUserData())) }},
	{"a larger value is Refused", func(s *subject, ctx context.Context) error {
		return wantKind(s.set(ctx, padded(s.driver.MaxUserData()+1)), cloud.Refused)
	}},
	{"the blank value is read back", func(s *subject, ctx context.Context) error { return s.set(ctx, s.slot().Blank) }},
	{"an empty value is Refused where it is not the blank", func(s *subject, ctx context.Context) error {
		if len(s.slot().Blank) == 0 {
			return errNotApplicable
		}
		return wantKind(s.set(ctx, nil), cloud.Refused)
	}},
	{"the guest confirms a wipe", (*subject).wipe},
}

func (s *subject) write(ctx context.Context, instance cloud.Instance, value []byte) error {
	writer, ok := instance.(cloud.LiveWriter)
	if !ok {
		return errors.New("the instance is neither a LiveWriter nor Stoppable")
	}
	s.written = true
	operation, err := writer.Write(ctx, map[cloud.SlotName][]byte{s.slot().Name: value})
	if err != nil {
		return err
	}
	return s.wait(ctx, operation)
}

func (s *subject) wait(ctx context.Context, operation cloud.Operation) error {
	ctx, cancel := context.WithTimeout(ctx, s.patience)
	defer cancel()
	return operation.Wait(ctx)
}

// set reads, writes and reads back, as a scrub does.
func (s *subject) set(ctx context.Context, value []byte) error {
	err := cloud.Patiently(ctx, func() error {
		instance, err := s.read(ctx)
		if err != nil {
			return err
		}
		return s.write(ctx, instance, value)
	})
	if err != nil {
		return err
	}
	return s.holds(ctx, value)
}

func (s *subject) staleWrite(ctx context.Context) error {
	stale, err := s.read(ctx)
	if err != nil {
		return err
	}
	if err := s.set(ctx, script("winner")); err != nil {
		return err
	}
	if err := wantKind(cloud.Patiently(ctx, func() error { return s.write(ctx, stale, script("loser")) }), cloud.Conflict); err != nil {
		return err
	}
	return s.holds(ctx, script("winner"))
}

func (s *subject) wipe(ctx context.Context) error {
	instance, err := s.read(ctx)
	if err != nil {
		return err
	}
	wiper, ok := instance.(cloud.GuestWiper)
	if !ok {
		return errNotApplicable
	}
	ready, err := wiper.AgentReady(ctx)
	if err != nil {
		return err
	}
	if !ready {
		return errNotApplicable
	}
	operation, err := wiper.Wipe(ctx)
	if err != nil {
		return err
	}
	return s.wait(ctx, operation)
}

func (s *subject) restoreLive(ctx context.Context) error {
	if s.written {
		// A write that was interrupted can still be under way.
		if err := s.eventually(ctx, func() error { return s.set(ctx, s.slot().Value) }); err != nil {
			return err
		}
	}
	return s.untouched(ctx)
}
