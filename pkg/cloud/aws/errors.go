package aws

import (
	"errors"
	"net/http"
	"strings"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// classify turns an SDK's error into ours. Of what AWS sent it keeps only the
// code, since a message can quote the request.
func classify(action string, err error) error {
	if err == nil {
		return nil
	}
	if ours, ok := errors.AsType[*cloud.Error](err); ok {
		return ours // from the token exchange
	}
	answer, isAnswer := errors.AsType[smithy.APIError](err)
	reply, isReply := errors.AsType[*smithyhttp.ResponseError](err)
	if !isAnswer || !isReply {
		return cloud.Unreachable(action, err)
	}
	code, status := cloud.Code(answer.ErrorCode()), reply.HTTPStatusCode()
	switch kind := kindOf(code, status); {
	case kind == cloud.Throttled:
		return &cloud.Error{Kind: kind, Message: "AWS throttled " + action, RetryAfter: cloud.RetryAfterHeader(reply.Response.Header)}
	case action == assumeRole && kind != cloud.Transient:
		return cloud.Errorf(cloud.InvalidCredentials, "AWS refused to exchange the Secret's token for the role in roleARN (%s)", code)
	case kind == cloud.Forbidden:
		return cloud.Errorf(kind, "the credentials lack the permission ec2:%s", action)
	case kind == cloud.InvalidCredentials:
		return cloud.Errorf(kind, "AWS rejected the credentials (%s)", code)
	default:
		return cloud.Errorf(kind, "%s failed with %s (HTTP %d)", action, code, status)
	}
}

func kindOf(code string, status int) cloud.Kind {
	switch code {
	case "RequestLimitExceeded", "Throttling", "ThrottlingException", "RequestThrottled", "EC2ThrottledException":
		return cloud.Throttled
	case "UnauthorizedOperation", "AccessDenied":
		return cloud.Forbidden
	case "AuthFailure", "InvalidClientTokenId", "SignatureDoesNotMatch", "IncompleteSignature", "RequestExpired", "ExpiredToken":
		return cloud.InvalidCredentials
	case "IncorrectInstanceState", "IncorrectState":
		return cloud.Conflict
	case "IDPCommunicationError":
		return cloud.Transient
	}
	switch {
	case strings.HasSuffix(code, ".NotFound"), code == "InvalidInstanceID.Malformed":
		return cloud.NotFound
	case strings.Contains(code, "Insufficient") && strings.HasSuffix(code, "Capacity"):
		return cloud.Refused // a definite no, although its status is 500
	case status == http.StatusTooManyRequests:
		return cloud.Throttled
	case status >= http.StatusInternalServerError, status == http.StatusRequestTimeout:
		return cloud.Transient
	default:
		return cloud.Refused
	}
}
