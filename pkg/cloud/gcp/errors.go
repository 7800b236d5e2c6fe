package gcp

import (
	"errors"
	"net/http"
	"strings"

	"github.com/googleapis/gax-go/v2/apierror"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

var errTooLong = cloud.Errorf(cloud.Refused, "Compute Engine's reply is longer than %d MiB", maxReply>>20)

// classify turns an SDK's error into ours. Of what Google sent it keeps only
// the reason, since a message can quote the request.
func classify(m method, err error) error {
	if errors.As(err, new(*http.MaxBytesError)) {
		return errTooLong
	}
	reply, answered := errors.AsType[*googleapi.Error](err)
	if !answered {
		return cloud.Unreachable(m.name, err)
	}
	var reason string
	if len(reply.Errors) > 0 {
		reason = reply.Errors[0].Reason
	} else if detailed, ok := errors.AsType[*apierror.APIError](err); ok {
		reason = detailed.Reason()
	}
	return refusal(m, reply.Code, reason, reply.Header)
}

// outcome returns the error of a finished write.
func outcome(op *compute.Operation) error {
	if op.Error == nil && op.HttpErrorStatusCode < http.StatusBadRequest {
		return nil
	}
	var code string
	if op.Error != nil && len(op.Error.Errors) > 0 && op.Error.Errors[0] != nil {
		code = op.Error.Errors[0].Code
	}
	return refusal(writeMethod, int(op.HttpErrorStatusCode), code, nil)
}

// refusal serves both shapes of an error: a reply says conditionNotMet where an operation says CONDITION_NOT_MET.
func refusal(m method, status int, code string, header http.Header) error {
	code = cloud.Code(code)
	kind := cloud.Refused
	switch reason := strings.ToLower(strings.ReplaceAll(code, "_", "")); {
	// An exhausted quota has the same status as a denial.
	case strings.HasSuffix(reason, "ratelimitexceeded"), strings.HasSuffix(reason, "rateexceeded"),
		reason == "quotaexceeded", reason == "dailylimitexceeded", status == http.StatusTooManyRequests:
		return throttled(m.name, header)
	case reason == "serviceaccountaccessdenied":
		return cloud.Errorf(cloud.Forbidden, "the credentials lack the permission iam.serviceAccounts.actAs on the VM's service account")
	case reason == "accessnotconfigured":
		return cloud.Errorf(cloud.Forbidden, "the Compute Engine API is not enabled for the credentials' project")
	case status == http.StatusForbidden:
		return cloud.Errorf(cloud.Forbidden, "the credentials lack the permission %s (%s)", m.permission, code)
	case status == http.StatusUnauthorized:
		return cloud.Errorf(cloud.InvalidCredentials, "Compute Engine rejected the credentials' access token")
	case reason == "conditionnotmet", status == http.StatusPreconditionFailed:
		return cloud.Errorf(cloud.Conflict, "the VM's metadata changed after it was read")
	case reason == "resourcenotfound", status == http.StatusNotFound:
		kind = cloud.NotFound
	case status == http.StatusConflict:
		kind = cloud.Conflict
	case reason == "resourcenotready", reason == "internalerror", status >= http.StatusInternalServerError, status == http.StatusRequestTimeout:
		kind = cloud.Transient
	}
	return cloud.Errorf(kind, "%s failed with %s (HTTP %d)", m.name, code, status)
}

func throttled(operation string, header http.Header) error {
	return &cloud.Error{Kind: cloud.Throttled, Message: "Google throttled " + operation, RetryAfter: cloud.RetryAfterHeader(header)}
}
