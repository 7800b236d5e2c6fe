package azure

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// An update takes about half a second and a command ten or more. The
// longest interval stays well inside a VM's 15 polls a minute.
const (
	firstPoll   = 500 * time.Millisecond
	slowestPoll = 15 * time.Second
	// maxPollAdvice bounds the Retry-After of an operation that is merely running.
	maxPollAdvice = time.Minute
)

// operation keeps only a URL, where the SDK's poller would keep the request and the VM's model.
type operation struct {
	session *session
	call    call
	// url is signed, and so is never shown. It is empty if the change ended with its call.
	url    string
	advice time.Duration
	// confirm judges the output of an operation that Azure calls a success.
	confirm func(commandOutput) error
}

// operationStatus is the reply to a poll.
type operationStatus struct {
	Status string `json:"status"`
	Error  struct {
		Code string `json:"code"`
	} `json:"error"`
	Properties struct {
		Output commandOutput `json:"output"`
	} `json:"properties"`
}

// follow returns the operation that the header of a call's reply announces.
func (s *session) follow(c call, header http.Header, confirm func(commandOutput) error) (cloud.Operation, error) {
	raw := header.Get("Azure-AsyncOperation")
	if raw != "" && !s.isOwnURL(raw) {
		return nil, cloud.Errorf(cloud.Refused, "%s was accepted, but its status is on a host other than %s, which is not sent the access token", c.name, s.endpoint.Host)
	}
	return &operation{session: s, call: c, url: raw, advice: cloud.RetryAfterHeader(header), confirm: confirm}, nil
}

func (s *session) isOwnURL(raw string) bool {
	host := func(u *url.URL) string { return strings.TrimSuffix(strings.ToLower(u.Host), ":443") }
	u, err := url.Parse(raw)
	return err == nil && u.Scheme == "https" && u.User == nil && host(u) == host(s.endpoint)
}

func (o *operation) Wait(ctx context.Context) error {
	if o.url == "" {
		return o.confirm(commandOutput{})
	}
	advice := min(o.advice, maxPollAdvice)
	for interval := firstPoll; cloud.Sleep(ctx, max(interval, advice)); interval = min(interval*3/2, slowestPoll) {
		status, header, err := o.poll(ctx)
		switch cloud.KindOf(err) {
		case "":
			advice = min(cloud.RetryAfterHeader(header), maxPollAdvice)
		case cloud.Transient, cloud.Throttled:
			advice = cloud.RetryAfter(err)
			continue
		case cloud.NotFound:
			return cloud.Errorf(cloud.Transient, "Azure no longer knows how %s ended", o.call.name)
		default:
			return err
		}
		switch strings.ToLower(status.Status) {
		case "succeeded":
			return o.confirm(status.Properties.Output)
		case "failed":
			return o.call.operationFailure(status.Error.Code)
		case "canceled", "cancelled":
			return o.call.operationFailure(preempted)
		}
	}
	return cloud.Errorf(cloud.Transient, "%s has not ended yet", o.call.name)
}

func (o *operation) poll(ctx context.Context) (status operationStatus, header http.Header, err error) {
	header, err = o.session.send(ctx, pollCall, func(ctx context.Context) error {
		request, err := runtime.NewRequest(ctx, http.MethodGet, o.url)
		if err != nil {
			return err
		}
		reply, err := o.session.polls.Do(request)
		if err != nil {
			return err
		}
		defer func() { _ = reply.Body.Close() }() // the pipeline has already read it
		if !runtime.HasStatusCode(reply, http.StatusOK, http.StatusAccepted) {
			return runtime.NewResponseError(reply)
		}
		return runtime.UnmarshalAsJSON(reply, &status)
	})
	return status, header, err
}
