// Package gcp reads Compute Engine instances and changes their metadata while they run.
package gcp

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"strings"
	"sync"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/option"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const provider = "GCP"

type driver struct {
	caller *cloud.Caller
	// endpoint is the operator's base URL, if any.
	endpoint string
	// service holds no credentials, so all clients share it.
	service func() (*compute.Service, error)
}

// New returns the driver. A non-empty endpoint gets /compute/v1/ appended, and
// credentials may name token services on its host.
func New(caller *cloud.Caller, endpoint string) cloud.Driver {
	endpoint = strings.TrimRight(endpoint, "/")
	return &driver{caller: caller, endpoint: endpoint, service: sync.OnceValues(func() (*compute.Service, error) {
		return compute.NewService(context.Background(),
			option.WithHTTPClient(&http.Client{Transport: bounded{caller.HTTP.Transport}, CheckRedirect: caller.HTTP.CheckRedirect}),
			option.WithEndpoint(cmp.Or(endpoint, "https://compute.googleapis.com")+"/compute/v1/"),
			// Without a logger of ours, an environment variable makes the SDK log bodies.
			option.WithLogger(slog.New(slog.DiscardHandler)),
		)
	})}
}

func (*driver) Provider() string { return provider }

func (*driver) MaxUserData() int { return 256 << 10 }

func (d *driver) Connect(secrets cloud.Secrets) (cloud.Client, error) {
	credentials, err := parseCredentials(secrets, d.endpoint)
	if err != nil {
		return nil, err
	}
	service, err := d.service()
	if err != nil {
		return nil, cloud.Errorf(cloud.Refused, "the Compute Engine client cannot be set up: %v", err)
	}
	account := d.caller.Account(provider, credentials.project)
	return &client{
		project: credentials.project,
		service: service,
		account: account,
		tokens:  newTokens(credentials.source, d.caller.HTTP, account),
	}, nil
}

func (*driver) SameInstance(ref cloud.Ref, nodeProviderID string) bool {
	machine, machineErr := parseProviderID(ref.ProviderID)
	node, nodeErr := parseProviderID(nodeProviderID)
	return machineErr == nil && nodeErr == nil && machine == node
}
