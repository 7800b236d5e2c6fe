package azure

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const preempted = "OperationPreempted"

// Only codes and text that matches these are taken from a reply: the rest can quote a request, or vary.
var (
	entraCodePattern    = regexp.MustCompile(`AADSTS\d{4,8}`)
	linkedActionPattern = regexp.MustCompile(`does not have permission to perform (?:the )?action(?:\(s\))? '(Microsoft\.[A-Za-z/]{1,120})`)
)

// codeKinds are the error codes that say more than their HTTP status, or come without one.
var codeKinds = map[string]cloud.Kind{
	preempted:                         cloud.Conflict,
	"Conflict":                        cloud.Conflict,
	"ConflictingUserInput":            cloud.Conflict,
	"InternalExecutionError":          cloud.Transient,
	"InternalOperationError":          cloud.Transient,
	"RetryableError":                  cloud.Transient,
	"SubscriptionNotFound":            cloud.InvalidCredentials,
	"DisallowedProvider":              cloud.Refused,
	"MissingSubscriptionRegistration": cloud.Refused,
	"PropertyChangeNotAllowed":        cloud.Refused,
	"ReadOnlyDisabledSubscription":    cloud.Refused,
	"RequestDisallowedByPolicy":       cloud.Refused,
	"ScopeLocked":                     cloud.Refused,
}

// entraHints explain the commonest refusals of a sign-in.
var entraHints = map[string]string{
	"AADSTS7000215": "the client secret is wrong",
	"AADSTS7000222": "the client secret has expired",
	"AADSTS700016":  "the tenant has no such client",
	"AADSTS700024":  "the workload identity token has expired or is not valid",
	"AADSTS700213":  "no federated credential matches the workload identity token",
	"AADSTS90002":   "this cloud has no such tenant",
}

func statusKind(status int) cloud.Kind {
	switch {
	case status == http.StatusTooManyRequests:
		return cloud.Throttled
	case status == http.StatusUnauthorized:
		return cloud.InvalidCredentials
	case status == http.StatusForbidden:
		return cloud.Forbidden
	case status == http.StatusNotFound:
		return cloud.NotFound
	case status == http.StatusConflict, status == http.StatusPreconditionFailed:
		return cloud.Conflict
	case status == http.StatusRequestTimeout, status >= http.StatusInternalServerError:
		return cloud.Transient
	}
	return cloud.Refused
}

// failure turns an error of the SDK's into one of ours.
func (c call) failure(err error) *cloud.Error {
	if ours, ok := errors.AsType[*cloud.Error](err); ok {
		return ours
	}
	refusal, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok {
		return cloud.Unreachable("Azure Resource Manager", err)
	}
	kind := statusKind(refusal.StatusCode)
	if kind != cloud.Throttled {
		kind = cmp.Or(codeKinds[refusal.ErrorCode], kind)
	}
	cause := fmt.Sprintf("HTTP %d", refusal.StatusCode)
	if refusal.ErrorCode != "" {
		cause = cloud.Code(refusal.ErrorCode)
	}
	switch kind {
	case cloud.Throttled:
		return &cloud.Error{Kind: kind, Message: "Azure is throttling this subscription", RetryAfter: cloud.RetryAfterHeader(refusal.RawResponse.Header)}
	case cloud.Forbidden:
		action := c.action
		body, _ := runtime.Payload(refusal.RawResponse) // without a body, the call's own action is the best guess
		if linked := linkedActionPattern.FindSubmatch(body); linked != nil {
			action = string(linked[1])
		}
		return cloud.Errorf(kind, "the credentials lack the Azure permission %s (%s)", action, cause)
	case cloud.InvalidCredentials:
		return cloud.Errorf(kind, "Azure does not accept the credentials for this subscription (%s)", cause)
	case cloud.NotFound:
		return cloud.Errorf(kind, "Azure does not find the VM in the class's resource group (%s)", cause)
	case cloud.Conflict:
		return cloud.Errorf(kind, "the VM has changed or is busy (%s)", cause)
	}
	return cloud.Errorf(kind, "Azure answered %s with %s", c.name, cause)
}

// operationFailure is the error of an operation that was accepted and then failed.
func (c call) operationFailure(code string) *cloud.Error {
	return cloud.Errorf(cmp.Or(codeKinds[code], cloud.Refused), "%s ended with %s; see the VM's activity log", c.name, cloud.Code(code))
}

// loginError is the error of a token exchange that was answered. text holds the reply's body.
func loginError(reply *http.Response, text string) *cloud.Error {
	code := entraCodePattern.FindString(text)
	cause := cmp.Or(code, fmt.Sprintf("HTTP %d", reply.StatusCode))
	if kind := statusKind(reply.StatusCode); kind == cloud.Throttled || kind == cloud.Transient {
		return &cloud.Error{Kind: kind, Message: "Microsoft Entra ID is not issuing tokens now (" + cause + ")", RetryAfter: cloud.RetryAfterHeader(reply.Header)}
	}
	return cloud.Errorf(cloud.InvalidCredentials, "%s (%s)", cmp.Or(entraHints[code], "Microsoft Entra ID refused the credentials"), cause)
}
