package restart

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

var stepMessages = map[record.Reason]string{
	record.Cordon:      "The node is being cordoned",
	record.Drain:       "The node is being drained",
	record.Stop:        "The VM is being stopped",
	record.Write:       "The VM is stopped, and its userdata is being written",
	record.Start:       "The VM is being started",
	record.WaitForNode: "The VM runs, and its node is awaited",
	record.Undo:        "Our marks are being taken off the node",
}

// save brings the ledger, and then the record, up to the Entry.
func (c *cycle) save(ctx context.Context) error {
	timeout := calmTimeout
	if c.powerPending() {
		timeout = hurriedTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if c.listed == nil || !reflect.DeepEqual(*c.listed, c.Entry) {
		if err := c.Source.UpdateLedger(ctx, c.list); err != nil {
			return err
		}
		entry := c.Entry
		c.listed = &entry
	}
	m := c.machine()
	// In Undo, a record that shows no restart is the final one, from just before a crash.
	if m == nil || m.RecordError != nil || c.Step == record.Undo && !m.OwnRecord().UnderWay() {
		return nil
	}
	progress, restart := c.Source.Input(m, time.Now()).Conclude(c.progress()), c.Restart
	progress.Restart = &restart
	return c.Store(ctx, m, progress)
}

func (c *cycle) list(l *ledger.Ledger) {
	before, listed := l.Restarts[c.name]
	if !listed && !c.afterStop() {
		c.giveUp(abandoned("the ledger does not list it"))
	}
	// Only news halts the pool, so that a resume is not undone by a restart that is still ending.
	if c.Failure != "" && before.Failure == "" {
		l.Halts[c.name] = ledger.Halt{Pool: c.Pool, Message: c.Failure, Since: record.Stamp(time.Now())}
	}
	l.Restarts[c.name] = c.Entry
}

func (c *cycle) progress() record.Outcome {
	message := stepMessages[c.Step]
	if c.detail != "" {
		message += ": " + c.detail
	}
	if c.NodeLost && c.powerPending() {
		return c.failed(message + ", and we keep at it. ")
	}
	return record.Outcome{State: record.Restarting, Reason: c.Step, Message: message + "."}
}

func (c *cycle) failed(meanwhile string) record.Outcome {
	return record.Outcome{State: record.Failed, Reason: record.RestartFailed, Message: fmt.Sprintf(
		"The restart of %s went wrong: %s. %sPool %s is halted: find the cause, then run `userdata-scrubber resume %s`.", c.Instance, c.Failure, meanwhile, c.Pool, c.Pool)}
}
