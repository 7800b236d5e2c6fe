package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
)

func resumeCommand(shared *sharedFlags) *cobra.Command {
	by := holderFlag(ledger.Operator)
	command := &cobra.Command{
		Use:   "resume [POOL]",
		Short: "Lift the pause, or a pool's halt",
		Example: `  # Lift the pause.
  userdata-scrubber resume --namespace mcm

  # Let a pool go on after a bad restart.
  userdata-scrubber resume worker-1 --namespace mcm`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: shared.completion((*view.Machine).Pool),
		RunE: func(command *cobra.Command, args []string) error {
			var report string
			_, err := updateLedger(command.Context(), shared, by, func(l *ledger.Ledger) (err error) {
				if len(args) == 0 {
					report = liftPause(l, ledger.Holder(by))
				} else if report, err = liftHalt(l, haltName(command.Context(), shared, l, strings.TrimSpace(args[0]))); err != nil {
					return err
				}
				report += stillHeld(l)
				return nil
			})
			if err != nil {
				return err
			}
			_, err = fmt.Fprint(command.OutOrStdout(), report)
			return err
		},
	}
	command.Flags().Var(&by, "by", "whose pause to lift")
	return command
}

func liftPause(l *ledger.Ledger, holder ledger.Holder) string {
	if _, paused := l.Pauses[holder]; !paused {
		return fmt.Sprintf("There is no pause by %s.\n", holder)
	}
	delete(l.Pauses, holder)
	return "The pause is lifted.\n"
}

// haltName returns the name under which the pool is halted, which may be one that it had before.
func haltName(ctx context.Context, shared *sharedFlags, l *ledger.Ledger, pool string) string {
	if _, _, halted := l.HaltOf(pool); halted {
		return pool
	}
	if source, err := shared.source(nil); err == nil {
		if former := source.UnlinkedPool(ctx, pool); slices.Contains(l.HaltedPools(), former) {
			return former
		}
	}
	return pool
}

func liftHalt(l *ledger.Ledger, name string) (string, error) {
	pools := l.HaltedPools()
	at := slices.Index(pools, name)
	if at < 0 {
		at = slices.IndexFunc(pools, func(pool string) bool { return strings.EqualFold(pool, name) })
	}
	if at < 0 {
		return "", fmt.Errorf("pool %q is not halted (halted pools: %s)", name, cmp.Or(strings.Join(pools, ", "), "none"))
	}
	l.Resume(pools[at])
	return fmt.Sprintf("Pool %s may restart again.\n", pools[at]), nil
}

// stillHeld lists what else keeps restarts back, which a user who has just resumed would not expect.
func stillHeld(l *ledger.Ledger) string {
	var lines string
	for _, holder := range l.Holders() {
		lines += fmt.Sprintf("Restarts stay paused by %s; `resume --by %s` lifts that.\n", holder, holder)
	}
	for _, pool := range l.HaltedPools() {
		machine, halt, _ := l.HaltOf(pool)
		lines += fmt.Sprintf("Pool %s stays halted (%s: %s); `resume %s` lifts that.\n", pool, machine, halt.Message, pool)
	}
	return lines
}
