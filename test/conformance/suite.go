// Package conformance states what the scrubber assumes of a cloud, as checks
// over the cloud interface. The same checks run against the simulators and
// against a real, throwaway VM.
package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// subject is the VM under test.
type subject struct {
	driver  cloud.Driver
	secrets cloud.Secrets
	ref     cloud.Ref
	// absent names a VM that does not exist.
	absent cloud.Ref
	// poll and patience are how often and how long a change is waited for.
	poll, patience time.Duration

	client cloud.Client
	// found is the VM before the first check.
	found cloud.VM
	// written and stopped are set once such a call may have taken effect.
	written, stopped bool
}

type check struct {
	name string
	run  func(*subject, context.Context) error
}

var errNotApplicable = errors.New("does not apply")

// run makes all checks that suit the VM. However they end, it then puts the
// userdata back and leaves the VM running.
func (s *subject) run(ctx context.Context, out io.Writer) error {
	instance, err := s.admit(ctx)
	if err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	checks, restore := slices.Concat(readChecks, liveChecks), (*subject).restoreLive
	if _, stoppable := instance.(cloud.Stoppable); stoppable {
		checks, restore = slices.Concat(readChecks, restartChecks), (*subject).restoreStopped
	}
	var failures []error
	try := func(ctx context.Context, c check) {
		verdict, err := "ok  ", c.run(s, ctx)
		if errors.Is(err, errNotApplicable) {
			verdict = "n/a "
		} else if err != nil {
			verdict, failures = "FAIL", append(failures, fmt.Errorf("%s: %w", c.name, err))
		}
		_, _ = fmt.Fprintln(out, verdict, c.name) // a closed terminal must not keep the VM stopped
	}
	for _, c := range checks {
		if ctx.Err() == nil {
			try(ctx, c)
		}
	}
	try(context.WithoutCancel(ctx), check{"the VM is left running, with its own userdata", restore})
	return errors.Join(append(failures, ctx.Err())...)
}

// admit refuses a VM that the checks could harm, or could not judge.
func (s *subject) admit(ctx context.Context) (instance cloud.Instance, err error) {
	if s.client, err = s.driver.Connect(s.secrets); err != nil {
		return nil, err
	}
	if instance, err = s.read(ctx); err != nil {
		return nil, err
	}
	s.found = instance.VM()
	hazards := s.found.Hazards
	if stoppable, ok := instance.(cloud.Stoppable); ok {
		more, err := stoppable.MoreHazards(ctx)
		if err != nil {
			return nil, err
		}
		hazards = slices.Concat(hazards, more)
	}
	switch {
	case s.found.Status.Power != cloud.Running:
		return nil, fmt.Errorf("the VM is %s, not running", s.found.Status.Power)
	case len(hazards) > 0:
		return nil, fmt.Errorf("the VM might not survive a stop: %s", hazards[0].Detail)
	case len(s.found.Slots) == 0:
		return nil, errors.New("the VM has no userdata; give it a startup-script")
	}
	return instance, instance.Probe(ctx)
}

func (s *subject) read(ctx context.Context) (instance cloud.Instance, err error) {
	err = cloud.Patiently(ctx, func() (err error) {
		instance, err = s.client.Read(ctx, s.ref)
		return err
	})
	return instance, err
}

// slot is the one that the checks write to.
func (s *subject) slot() cloud.Slot { return s.found.Slots[0] }

// eventually repeats try until it passes, since reads lag.
func (s *subject) eventually(ctx context.Context, try func() error) error {
	for deadline := time.Now().Add(s.patience); ; {
		if err := try(); err == nil || time.Now().After(deadline) || !cloud.Sleep(ctx, max(s.poll, cloud.RetryAfter(err))) {
			return err
		}
	}
}

// holds waits until a read shows the value, and the other slots as they were.
func (s *subject) holds(ctx context.Context, value []byte) error {
	want := slices.Clone(s.found.Slots)
	want[0].Value = value
	return s.eventually(ctx, func() error {
		instance, err := s.read(ctx)
		if err != nil {
			return err
		}
		return sameSlots(instance.VM().Slots, want)
	})
}

func sameSlots(got, want []cloud.Slot) error {
	for _, w := range want {
		if !slices.ContainsFunc(got, func(g cloud.Slot) bool { return g.Name == w.Name && bytes.Equal(g.Value, w.Value) }) {
			return fmt.Errorf("%s does not hold the %d bytes that it should", w.Name, len(w.Value))
		}
	}
	if len(got) != len(want) {
		return fmt.Errorf("the VM has %d slots, not %d", len(got), len(want))
	}
	return nil
}

func wantKind(err error, want cloud.Kind) error {
	switch got := cloud.KindOf(err); got {
	case want:
		return nil
	case "":
		return fmt.Errorf("it succeeded, but should fail as %s", want)
	default:
		return fmt.Errorf("it failed as %s, not as %s: %w", got, want, err)
	}
}

// script is a harmless value with characters that a wrong encoding would change.
func script(label string) []byte {
	return []byte("#!/bin/sh\n# " + label + ": ü € <&> + %2B \"\\ ???>>>~~~\r\n")
}

// padded is a harmless value of the given size.
func padded(size int) []byte {
	value := bytes.Repeat([]byte("#"), size)
	copy(value, script("padded"))
	return value
}
