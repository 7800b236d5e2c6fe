package awssim

import (
	"crypto/rand"
	"encoding/xml"
	"net/http"

	"github.com/google/uuid"

	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

type apiError struct {
	Status  int `xml:"-"`
	Code    string
	Message string
}

func badRequest(code, message string) *apiError {
	return &apiError{http.StatusBadRequest, code, message}
}

// injected is the form that a failure takes in the service that was called.
// A refusal quotes the whole request, so that tests see a driver that passes messages on.
func (r *request) injected(failure sim.Failure) *apiError {
	sts := r.action == stsAction
	switch {
	case failure == sim.Throttle && sts:
		return badRequest("Throttling", "Rate exceeded")
	case failure == sim.Throttle:
		return &apiError{http.StatusServiceUnavailable, "RequestLimitExceeded", "Request limit exceeded."}
	case failure == sim.Deny && sts:
		return &apiError{http.StatusForbidden, "AccessDenied", "Not authorized to perform sts:" + stsAction}
	case failure == sim.Deny:
		return &apiError{http.StatusForbidden, "UnauthorizedOperation",
			"You are not authorized to perform this operation. Encoded authorization failure message: " + rand.Text()}
	case failure == sim.Unauthorized && sts:
		return badRequest("ExpiredTokenException", "Token expired")
	case failure == sim.Unauthorized:
		return errAuthFailure
	case failure == sim.ServerError:
		return &apiError{http.StatusInternalServerError, "InternalError", "An internal error has occurred"}
	default:
		return badRequest("InvalidParameterValue", "Invalid value in "+string(r.body))
	}
}

func (r *request) fail(w http.ResponseWriter, err *apiError) {
	if r.action == stsAction {
		write(w, err.Status, xml.Name{Local: "ErrorResponse"}, struct {
			Error     *apiError
			RequestID string `xml:"RequestId"`
		}{err, uuid.NewString()})
		return
	}
	write(w, err.Status, xml.Name{Local: "Response"}, struct {
		Error     *apiError `xml:"Errors>Error"`
		RequestID string
	}{err, uuid.NewString()})
}
