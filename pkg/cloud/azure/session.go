package azure

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	azcloud "github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// apiVersion is the first with etags. The SDK's own is the newest, which the
// sovereign clouds may not serve yet.
const apiVersion = "2023-09-01"

// cloudName is a class's cloudConfiguration.name, in lower case.
type cloudName string

const publicCloud cloudName = "azurepublic"

var clouds = map[cloudName]azcloud.Configuration{
	publicCloud:       azcloud.AzurePublic,
	"azurechina":      azcloud.AzureChina,
	"azuregovernment": azcloud.AzureGovernment,
}

// call is a kind of request: the API's name for it, and the action that a role must allow.
type call struct{ name, action string }

var (
	getCall     = call{"VirtualMachines_Get", "Microsoft.Compute/virtualMachines/read"}
	updateCall  = call{"VirtualMachines_Update", "Microsoft.Compute/virtualMachines/write"}
	commandCall = call{"VirtualMachines_RunCommand", "Microsoft.Compute/virtualMachines/runCommand/action"}
	pollCall    = call{"Operations_Get", "Microsoft.Compute/locations/operations/read"}
)

// session is one subscription in one cloud.
type session struct {
	account  *cloud.Account
	endpoint *url.URL
	vms      *armcompute.VirtualMachinesClient
	// polls sends a URL as Azure signed it, where vms would rewrite its query.
	polls runtime.Pipeline
}

func (d *driver) newSession(creds credentials, name cloudName) (*session, error) {
	service := clouds[name].Services[azcloud.ResourceManager]
	endpoint, err := baseURL("endpoint", cmp.Or(d.endpoint, service.Endpoint))
	if err != nil {
		return nil, err
	}
	authority, err := baseURL("authority", cmp.Or(d.authority, clouds[name].ActiveDirectoryAuthorityHost))
	if err != nil {
		return nil, err
	}
	service.Endpoint = endpoint.String()

	// Both pipelines share this policy, and so a token; the client itself gets no credential.
	bearer := runtime.NewBearerTokenPolicy(login{creds, authority.String(), d.caller.HTTP}, []string{service.Audience + "/.default"}, nil)
	options := policy.ClientOptions{
		Cloud:            azcloud.Configuration{Services: map[azcloud.ServiceName]azcloud.ServiceConfiguration{azcloud.ResourceManager: service}},
		Transport:        d.caller.HTTP,
		Retry:            policy.RetryOptions{MaxRetries: -1},
		PerRetryPolicies: []policy.Policy{bearer},
	}
	s := &session{
		account:  d.caller.Account(provider, creds.subscription),
		endpoint: endpoint,
		polls:    runtime.NewPipeline("userdata-scrubber", "v1", runtime.PipelineOptions{}, &options),
	}
	options.APIVersion = apiVersion
	s.vms, err = armcompute.NewVirtualMachinesClient(creds.subscription, nil, &arm.ClientOptions{ClientOptions: options, DisableRPRegistration: true})
	if err != nil {
		return nil, cloud.Errorf(cloud.Refused, "cannot make a client for Azure: %v", err)
	}
	return s, nil
}

func baseURL(flag, raw string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimRight(strings.TrimSpace(raw), "/"))
	if err != nil || u.Scheme != "https" || u.Host == "" {
		return nil, cloud.Errorf(cloud.Refused, "--azure-%s must be an https URL", flag)
	}
	return u, nil
}

// send makes one call in its turn, and returns the reply's header.
func (s *session) send(ctx context.Context, c call, do func(context.Context) error) (header http.Header, err error) {
	err = s.account.Call(ctx, c.name, func(ctx context.Context) error {
		var reply *http.Response
		if err := do(policy.WithCaptureResponse(ctx, &reply)); err != nil {
			return c.failure(err)
		}
		header = reply.Header
		return nil
	})
	return header, err
}

// get fetches a VM and proves that it is the target. Azure expands only one part in a call.
func (s *session) get(ctx context.Context, t target, expand armcompute.InstanceViewTypes) (*armcompute.VirtualMachine, error) {
	var reply armcompute.VirtualMachinesClientGetResponse
	_, err := s.send(ctx, getCall, func(ctx context.Context) (err error) {
		reply, err = s.vms.Get(ctx, t.group, t.name, &armcompute.VirtualMachinesClientGetOptions{Expand: &expand})
		return err
	})
	if err != nil {
		return nil, err
	}
	// An empty reply must not pass for a VM without userData.
	if reply.Properties == nil {
		return nil, cloud.Errorf(cloud.Transient, "Azure's reply to %s has no VM in it", getCall.name)
	}
	return &reply.VirtualMachine, t.prove(&reply.VirtualMachine)
}
