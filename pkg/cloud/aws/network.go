package aws

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"regexp"
	"syscall"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

var codeForm = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9._]{0,63}$`)

// safeCode returns a cloud's error code, unless it looks like something else.
func safeCode(code string) string {
	if codeForm.MatchString(code) {
		return code
	}
	return "UnknownError"
}

// unreachable names why a call got no reply, without addresses or ports.
func unreachable(operation string, err error) error {
	cause := "the connection broke or the reply was unreadable"
	if _, dns := errors.AsType[*net.DNSError](err); dns {
		cause = "the endpoint's name could not be resolved"
	} else if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		cause = "the endpoint's certificate is not trusted"
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		cause = "the endpoint refused the connection"
	} else if errors.Is(err, context.DeadlineExceeded) {
		cause = "it timed out"
	} else if errors.Is(err, context.Canceled) {
		cause = "it was called off"
	}
	return cloud.Errorf(cloud.Transient, "%s got no answer: %s", operation, cause)
}
