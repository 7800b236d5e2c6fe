package gcp

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/oauth2"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	exchangeOperation = "token"
	// tokenMargin renews a token before Compute Engine can find it expired.
	tokenMargin  = time.Minute
	maxErrorBody = 64 << 10
)

// tokens keeps an access token. Unlike oauth2's own cache it heeds each caller's
// deadline, and can forget a token that was revoked.
type tokens struct {
	source  func(context.Context) (oauth2.TokenSource, error)
	http    *http.Client
	account *cloud.Account

	current  atomic.Pointer[oauth2.Token]
	renewing chan struct{}
}

func newTokens(source func(context.Context) (oauth2.TokenSource, error), client *http.Client, account *cloud.Account) *tokens {
	return &tokens{source: source, http: client, account: account, renewing: make(chan struct{}, 1)}
}

func (t *tokens) get(ctx context.Context) (*oauth2.Token, error) {
	select {
	case t.renewing <- struct{}{}:
		defer func() { <-t.renewing }()
	case <-ctx.Done():
		return nil, cloud.Unreachable("the token exchange", ctx.Err())
	}
	token := t.current.Load()
	if token != nil && (token.Expiry.IsZero() || time.Until(token.Expiry) > tokenMargin) {
		return token, nil
	}
	// This is urgent since it runs inside a call that has had its turn.
	err := t.account.Urgent(ctx, exchangeOperation, func(ctx context.Context) error {
		transport := &exchange{ctx: ctx, http: t.http}
		source, err := t.source(context.WithValue(ctx, oauth2.HTTPClient, &http.Client{Transport: transport}))
		if err == nil {
			token, err = source.Token()
		}
		if transport.failure == nil && (err != nil || token.AccessToken == "") {
			return cloud.Errorf(cloud.Transient, "the token exchange gave no usable token")
		}
		return transport.failure
	})
	if err != nil {
		return nil, err
	}
	t.current.Store(token)
	return token, nil
}

func (t *tokens) forget(token *oauth2.Token) { t.current.CompareAndSwap(token, nil) }

// exchange carries the requests of one token exchange. It is needed because
// oauth2 drops the context, and reports a refusal only as text that quotes the reply.
type exchange struct {
	ctx     context.Context
	http    *http.Client
	failure error
}

func (e *exchange) RoundTrip(request *http.Request) (*http.Response, error) {
	reply, err := e.http.Do(request.WithContext(e.ctx))
	if err != nil {
		e.failure = cloud.Unreachable("the token exchange", err)
		return nil, e.failure
	}
	if reply.StatusCode == http.StatusOK {
		return reply, nil
	}
	defer func() { _ = reply.Body.Close() }()
	var body struct{ Error string }
	_ = json.NewDecoder(io.LimitReader(reply.Body, maxErrorBody)).Decode(&body) // the code is only a hint

	switch status := reply.StatusCode; {
	case status == http.StatusTooManyRequests:
		e.failure = throttled("the token exchange", reply.Header)
	case status >= http.StatusInternalServerError:
		e.failure = cloud.Errorf(cloud.Transient, "the token exchange failed with HTTP %d", status)
	case status == http.StatusForbidden && strings.HasSuffix(request.URL.Path, ":generateAccessToken"):
		e.failure = cloud.Errorf(cloud.Forbidden, "the workload identity lacks the permission iam.serviceAccounts.getAccessToken on its service account")
	default:
		e.failure = cloud.Errorf(cloud.InvalidCredentials, "Google rejected the credentials with %s (HTTP %d)", cloud.Code(body.Error), status)
	}
	return nil, e.failure
}
