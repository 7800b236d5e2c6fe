package gcp

import (
	"context"
	"net/http"
	"sync/atomic"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

type client struct {
	project string
	service *compute.Service
	account *cloud.Account
	tokens  *tokens

	// halvings is how often the page size was halved, to keep a page within maxReply.
	halvings atomic.Int32
	// listRefusedAt is when a batch's list was last refused, in Unix seconds.
	listRefusedAt atomic.Int64
}

// maxReply bounds the memory of a list. One VM always fits, with 512 KiB of metadata that is all escapes.
const maxReply = 4 << 20

// bounded fails the read of a reply that is longer than maxReply.
type bounded struct{ http.RoundTripper }

func (b bounded) RoundTrip(request *http.Request) (*http.Response, error) {
	reply, err := b.RoundTripper.RoundTrip(request)
	if err == nil {
		reply.Body = http.MaxBytesReader(nil, reply.Body, maxReply)
	}
	return reply, err
}

// method is a method of the API, with the permission that it demands.
type method struct{ name, permission string }

var (
	getMethod   = method{"instances.get", "compute.instances.get"}
	listMethod  = method{"instances.list", "compute.instances.list"}
	testMethod  = method{"instances.testIamPermissions", "compute.instances.list"}
	writeMethod = method{"instances.setMetadata", "compute.instances.setMetadata"}
	waitMethod  = method{"zoneOperations.wait", "compute.zoneOperations.get"}
)

// request is what the SDK's call types have in common.
type request[Self, Reply any] interface {
	Context(context.Context) Self
	Header() http.Header
	Do(...googleapi.CallOption) (*Reply, error)
}

// send makes one call in its turn.
func send[R request[R, Reply], Reply any](ctx context.Context, c *client, m method, r R) (reply *Reply, err error) {
	err = c.account.Call(ctx, m.name, func(ctx context.Context) error {
		reply, err = do(ctx, c, m, r)
		return err
	})
	return reply, err
}

func do[R request[R, Reply], Reply any](ctx context.Context, c *client, m method, r R) (*Reply, error) {
	token, err := c.tokens.get(ctx)
	if err != nil {
		return nil, err
	}
	r.Header().Set("Authorization", "Bearer "+token.AccessToken)
	reply, err := r.Context(ctx).Do()
	if err == nil && reply != nil {
		return reply, nil
	}
	if err = classify(m, err); cloud.KindOf(err) == cloud.InvalidCredentials {
		c.tokens.forget(token)
	}
	return nil, err
}
