package cloud

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"syscall"
	"time"
)

var codeForm = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9._]*$`)

// Code returns a cloud's error code if it has the form of one, and so cannot be a quote of the request.
func Code(code string) string {
	if len(code) <= 80 && codeForm.MatchString(code) {
		return code
	}
	return "UnknownError"
}

// Unreachable is the error of a call that got no usable reply. It names only
// the cause, since err can hold a signed URL, or a port that varies.
func Unreachable(what string, err error) *Error {
	cause := "the connection broke or the reply was unreadable"
	switch {
	case errors.As(err, new(*net.DNSError)):
		cause = "the endpoint's name could not be resolved"
	case errors.As(err, new(*tls.CertificateVerificationError)):
		cause = "the endpoint's certificate is not trusted"
	case errors.Is(err, syscall.ECONNREFUSED):
		cause = "the endpoint refused the connection"
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		cause = "the time for it ran out"
	}
	return Errorf(Transient, "no answer from %s: %s", what, cause)
}

// RetryAfterHeader reads Retry-After in the form that the clouds send, whole seconds. It is zero if there is none.
func RetryAfterHeader(header http.Header) time.Duration {
	seconds, _ := strconv.ParseUint(header.Get("Retry-After"), 10, 31) // zero for no number, and the limit for a huge one
	return time.Duration(seconds) * time.Second
}
