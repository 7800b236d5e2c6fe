package record

import "time"

// Result is the answer of a check.
type Result int

// The results. Unknown means that what the check needs has not been read.
const (
	Pass Result = iota
	Fail
	Unknown
)

// Verdict is a Result with, for a failure, the outcome to record. The zero value passes.
type Verdict struct {
	Result Result
	Outcome
	// Until is when time alone lifts the failure, if it does.
	Until time.Time
}

// Failf makes a Verdict that fails.
func Failf(state State, reason Reason, format string, args ...any) Verdict {
	return Verdict{Result: Fail, Outcome: Outcomef(state, reason, format, args...)}
}

// Lasting returns the verdict with its end.
func (v Verdict) Lasting(until time.Time) Verdict {
	v.Until = until
	return v
}
