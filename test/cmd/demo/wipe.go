package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/azuresim"
)

// wipe shows the node wipe on the first Azure machine, which like Garden Linux has no guest agent.
func (s *shoot) wipe(ctx context.Context) error {
	pool := s.pools[slices.IndexFunc(s.pools, func(pool *sandbox.Pool) bool { return pool.Cloud == s.Azure })]
	m := pool.Machines()[0]
	s.Azure.Change(m.Name, func(settings *azuresim.Settings) { settings.Agent = azuresim.AgentAbsent })
	fmt.Printf("These files on %s hold the payload:\n", m.Name)
	for _, path := range m.Copies() {
		fmt.Println("  /" + path)
	}
	if err := s.Target.InstallNodeWipe(ctx); err != nil {
		return err
	}
	if err := pool.SetPolicy(ctx, sandbox.Policy{"guest-copies": "wipe"}); err != nil {
		return err
	}
	var r *record.Record
	if err := sandbox.Until(ctx, func() (err error) {
		if r, err = m.Record(ctx); err == nil && r.Reason != record.GuestCopiesWiped {
			err = fmt.Errorf("machine %s is %s/%s: %s", m.Name, r.State, r.Reason, r.Message)
		}
		return err
	}); err != nil {
		return err
	}
	fmt.Printf("\n%s/%s: %s\n%d files hold the payload now.\n", r.State, r.Reason, r.Message, len(m.Copies()))
	return nil
}
