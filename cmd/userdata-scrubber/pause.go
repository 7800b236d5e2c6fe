package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	ledgerTimeout = 30 * time.Second
	pausePoll     = 500 * time.Millisecond
)

func pauseCommand(shared *sharedFlags) *cobra.Command {
	var wait bool
	var timeout time.Duration
	by := holderFlag(ledger.Operator)
	command := &cobra.Command{
		Use:   "pause",
		Short: "Stop every change: restarts, live writes and wipes",
		Long:  "Begin no restart, live write or wipe, and undo drains.\nA VM that is already stopped is scrubbed and started, and a write that was sent is read back.",
		Example: `  # Before an upgrade or an uninstall.
  userdata-scrubber pause --namespace mcm --wait`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, out := command.Context(), command.OutOrStdout()
			store, err := updateLedger(ctx, shared, by, func(l *ledger.Ledger) error {
				l.Pause(ledger.Holder(by), time.Now())
				return nil
			})
			if err != nil {
				return err
			}
			if _, err := fmt.Fprintf(out, "Changes in %s are paused.\n", store.Namespace); err != nil || !wait {
				return err
			}
			if timeout > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, timeout)
				defer cancel()
			}
			return awaitRestarts(ctx, store, out)
		},
	}
	command.Flags().BoolVar(&wait, "wait", false, "return only when no restart is under way")
	command.Flags().DurationVar(&timeout, "timeout", 0, "how long --wait waits; 0 is for ever")
	command.Flags().Var(&by, "by", "who holds the pause; each holder lifts only its own")
	return command
}

func awaitRestarts(ctx context.Context, store ledger.Store, out io.Writer) error {
	var told string
	for {
		// An API server that is away for a moment is no reason to stop waiting.
		l, err := store.Get(ctx)
		var status string
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("the pause holds, but the restarts have not ended; check that the controller runs. %s", told)
		case err != nil:
			status = "Waiting for the control cluster."
		case len(l.Restarts)+len(l.Wipes) == 0:
			_, err := fmt.Fprintln(out, "No restart is under way.")
			return err
		default:
			var steps []string
			for _, name := range slices.Sorted(maps.Keys(l.Restarts)) {
				steps = append(steps, fmt.Sprintf("%s (%s)", name, l.Restarts[name].Step))
			}
			for _, name := range slices.Sorted(maps.Keys(l.Wipes)) {
				steps = append(steps, name+" (wipe)")
			}
			status = "Waiting for " + strings.Join(steps, ", ") + "."
		}
		if status != told {
			if _, err := fmt.Fprintln(out, status); err != nil {
				return err
			}
		}
		told = status
		cloud.Sleep(ctx, pausePoll)
	}
}

// updateLedger applies a command's change to the ledger.
func updateLedger(ctx context.Context, shared *sharedFlags, by holderFlag, change func(*ledger.Ledger) error) (ledger.Store, error) {
	source, err := shared.source(nil)
	if err != nil {
		return ledger.Store{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	_, err = source.LedgerStore().Update(ctx, func(l *ledger.Ledger) error {
		// The chart's hooks may run before MCM has made anything.
		if l.ResourceVersion == "" && ledger.Holder(by) != ledger.Uninstall {
			if err := source.CheckPlace(ctx); err != nil {
				return err
			}
		}
		return change(l)
	})
	return source.LedgerStore(), err
}

// holderFlag is the flag --by.
type holderFlag ledger.Holder

func (h *holderFlag) String() string { return string(*h) }

func (*holderFlag) Type() string { return "holder" }

func (h *holderFlag) Set(text string) error {
	name := strings.ToLower(strings.TrimSpace(text))
	if len(validation.IsDNS1123Label(name)) > 0 {
		return errors.New("want a name of at most 63 letters, digits and hyphens")
	}
	*h = holderFlag(name)
	return nil
}
