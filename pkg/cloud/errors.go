package cloud

import (
	"errors"
	"fmt"
	"time"
)

// Kind sorts errors by what the caller should do about them.
type Kind string

// The error kinds.
const (
	// Transient calls may or may not have taken effect: read, then try again.
	Transient Kind = "Transient"
	// Throttled calls had no effect: try again after Error.RetryAfter.
	Throttled Kind = "Throttled"
	// Conflict means that the VM changed, or is in the wrong state: read it again.
	Conflict Kind = "Conflict"
	// NotFound does not prove that the VM is gone, since reads lag.
	NotFound Kind = "NotFound"
	// Forbidden errors name the missing permission.
	Forbidden          Kind = "Forbidden"
	InvalidCredentials Kind = "InvalidCredentials"
	IdentityMismatch   Kind = "IdentityMismatch"
	// InvalidClass means that the providerSpec or the provider ID cannot be read.
	InvalidClass Kind = "InvalidClass"
	// NotConfirmed means that a write was accepted, and that reads do not show it.
	NotConfirmed Kind = "NotConfirmed"
	// Refused is any other definite no.
	Refused Kind = "Refused"
)

// Error is what every driver returns. It never wraps an SDK's error, since
// those can quote bodies and signed URLs.
type Error struct {
	Kind Kind
	// Message is safe to show, holds no userdata or credential, and is the same
	// each time that the same thing goes wrong, so no request ID.
	Message    string
	RetryAfter time.Duration
}

func (e *Error) Error() string { return e.Message }

// Errorf makes an Error.
func Errorf(kind Kind, format string, args ...any) *Error {
	return &Error{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

// KindOf returns the kind of err: empty for nil, and Transient for an error that is not ours.
func KindOf(err error) Kind {
	if err == nil {
		return ""
	}
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Kind
	}
	return Transient
}

// RetryAfter returns the wait that the cloud asked for, or zero.
func RetryAfter(err error) time.Duration {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.RetryAfter
	}
	return 0
}
