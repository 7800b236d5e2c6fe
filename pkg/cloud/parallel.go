package cloud

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	patientTries   = 4
	patientMaxWait = 2 * time.Minute
	patientBackoff = 200 * time.Millisecond
)

// Each calls do for 0 to n-1, Parallelism at a time, and waits for all.
func Each(n int, do func(i int)) {
	var group errgroup.Group
	group.SetLimit(Parallelism)
	for i := range n {
		group.Go(func() error { do(i); return nil })
	}
	_ = group.Wait() // no goroutine fails
}

// ReadEach is ReadBatch with a Read for each VM.
func ReadEach(ctx context.Context, client Client, refs []Ref, each func(int, Instance, error)) {
	Each(len(refs), func(i int) {
		instance, err := client.Read(ctx, refs[i])
		each(i, instance, err)
	})
}

// Patiently repeats a read that is throttled or fails in passing. It is for
// ReadAll, which has no queue to come back through.
func Patiently(ctx context.Context, read func() error) error {
	var waited time.Duration
	for failures := 0; ; {
		err := read()
		wait := RetryAfter(err)
		switch KindOf(err) {
		case Throttled:
			wait = max(wait, patientBackoff)
		case Transient:
			wait = patientBackoff << failures
			failures++
		default:
			return err
		}
		if waited += wait; failures == patientTries || waited > patientMaxWait || !Sleep(ctx, wait) {
			return err
		}
	}
}

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
