package gcpsim

import (
	"crypto/rand"
	"net/http"

	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

type apiError struct {
	status          int
	reason, message string
}

var errNotFound = &apiError{http.StatusNotFound, "notFound", "The resource was not found"}

func invalid(reason, message string) *apiError {
	return &apiError{http.StatusBadRequest, reason, message}
}

func denial(permission string) *apiError {
	return &apiError{http.StatusForbidden, "forbidden", "Required '" + permission + "' permission"}
}

// injected is the form that a failure takes. A refusal quotes the whole
// request, so that tests see a driver that passes messages on.
func injected(failure sim.Failure, r *request, m method) *apiError {
	switch failure {
	case sim.Throttle:
		return &apiError{http.StatusForbidden, "rateLimitExceeded", "Quota exceeded for quota metric 'Queries'"}
	case sim.Deny:
		return denial(m.permission)
	case sim.Unauthorized:
		return &apiError{http.StatusUnauthorized, "authError", "Request had invalid authentication credentials."}
	case sim.ServerError:
		return &apiError{http.StatusServiceUnavailable, "backendError", "Internal error. Please try again. (Code: '" + rand.Text() + "')"}
	default:
		return invalid("invalid", "Invalid value for field 'resource': '"+string(r.body)+"'.")
	}
}

func (e *apiError) write(w http.ResponseWriter) {
	domain := "global"
	if e.reason == "rateLimitExceeded" {
		domain = "usageLimits"
	}
	write(w, e.status, object{"error": object{
		"code": e.status, "message": e.message,
		"errors": []object{{"domain": domain, "reason": e.reason, "message": e.message}},
	}})
}
