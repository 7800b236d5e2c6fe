package aws

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/smithy-go"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

type client struct {
	driver      *driver
	credentials credentials
	account     *cloud.Account

	mu      sync.Mutex
	regions map[string]*ec2.Client
	types   map[types.InstanceType]*typeInfo
}

// lane sends calls to one region, either in their turn or at once.
type lane struct {
	api  *ec2.Client
	pace func(ctx context.Context, operation string, call func(context.Context) error) error
	// dryRun makes the calls that would change something only check their permission.
	dryRun *bool
}

func (c *client) queued(region string) lane { return lane{api: c.api(region), pace: c.account.Call} }

func (c *client) urgent(region string) lane { return lane{api: c.api(region), pace: c.account.Urgent} }

// api builds its client from options alone, so that neither the environment
// nor a file can add credentials, an endpoint or logging.
func (c *client) api(region string) *ec2.Client {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.regions[region] == nil {
		c.regions[region] = ec2.New(ec2.Options{
			Region:       region,
			BaseEndpoint: c.driver.endpoint,
			Credentials:  c.credentialsIn(region),
			HTTPClient:   plainBodies{c.driver.caller.HTTP},
			Retryer:      aws.NopRetryer{},
		})
	}
	return c.regions[region]
}

// plainBodies hides the WriteTo method of the SDK's request bodies. It fails once
// a reply has begun, and after a quick one net/http then cuts the connection.
type plainBodies struct{ client *http.Client }

func (p plainBodies) Do(request *http.Request) (*http.Response, error) {
	if request.Body != nil {
		request.Body = struct{ io.ReadCloser }{request.Body}
	}
	return p.client.Do(request)
}

// send makes one call of an SDK method.
func send[In, Out any](ctx context.Context, l lane, action string,
	method func(context.Context, *In, ...func(*ec2.Options)) (*Out, error), in *In,
) (out *Out, err error) {
	err = l.pace(ctx, action, func(ctx context.Context) error {
		out, err = method(ctx, in)
		if answer, ok := errors.AsType[smithy.APIError](err); ok && l.dryRun != nil && answer.ErrorCode() == "DryRunOperation" {
			return nil
		}
		return classify(action, err)
	})
	if cloud.KindOf(err) == cloud.InvalidCredentials {
		// A revoked session must not be used until it expires.
		if sessions, federated := l.api.Options().Credentials.(*aws.CredentialsCache); federated {
			sessions.Invalidate()
		}
	}
	return out, err
}
