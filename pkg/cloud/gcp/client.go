package gcp

import (
	"context"
	"net/http"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

type client struct {
	project string
	service *compute.Service
	account *cloud.Account
	tokens  *tokens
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
