// Package azure is the driver for Microsoft Azure. It changes a VM's userData
// while the VM runs, and removes the guest's copies of customData, which the API
// neither returns nor changes.
package azure

import (
	"context"
	"strings"
	"sync"

	azlog "github.com/Azure/azure-sdk-for-go/sdk/azcore/log"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	provider    = "Azure"
	maxUserData = 64 << 10
)

// AZURE_SDK_GO_LOGGING would print error bodies and signed URLs. The SDK's
// logger is global and has no lock, so it is turned off before any goroutine runs.
func init() { azlog.SetListener(nil) }

type driver struct {
	caller              *cloud.Caller
	endpoint, authority string
}

// New returns the driver. A base URL that is not empty takes the place of
// Resource Manager's or of the authority's, in whichever cloud a class names.
func New(caller *cloud.Caller, endpoint, authority string) cloud.Driver {
	return &driver{caller: caller, endpoint: endpoint, authority: authority}
}

func (*driver) Provider() string { return provider }

func (*driver) MaxUserData() int { return maxUserData }

func (d *driver) Connect(secrets cloud.Secrets) (cloud.Client, error) {
	creds, err := parseCredentials(secrets)
	if err != nil {
		return nil, err
	}
	return &client{driver: d, credentials: creds, sessions: map[cloudName]*session{}}, nil
}

func (*driver) SameInstance(ref cloud.Ref, nodeProviderID string) bool {
	t, err := parseRef(ref)
	if err != nil {
		return false
	}
	if node := nodeIDPattern.FindStringSubmatch(nodeProviderID); node != nil {
		return strings.EqualFold(node[1], t.group) && strings.EqualFold(node[2], t.name)
	}
	return strings.EqualFold(nodeProviderID, ref.ProviderID)
}

// client has a session for each cloud, since the class names the cloud and the Secret does not.
type client struct {
	driver      *driver
	credentials credentials

	mu       sync.Mutex
	sessions map[cloudName]*session
}

func (c *client) session(name cloudName) (*session, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sessions[name] == nil {
		s, err := c.driver.newSession(c.credentials, name)
		if err != nil {
			return nil, err
		}
		c.sessions[name] = s
	}
	return c.sessions[name], nil
}

func (c *client) Read(ctx context.Context, ref cloud.Ref) (cloud.Instance, error) {
	t, err := parseRef(ref)
	if err != nil {
		return nil, err
	}
	if !strings.EqualFold(t.name, ref.Machine) {
		return nil, cloud.Errorf(cloud.IdentityMismatch, "the provider ID names the VM %s, which is not the Machine's name", t.name)
	}
	s, err := c.session(t.cloud)
	if err != nil {
		return nil, err
	}
	return s.read(ctx, t)
}

func (c *client) ReadBatch(ctx context.Context, refs []cloud.Ref, each func(int, cloud.Instance, error)) {
	cloud.ReadEach(ctx, c, refs, each)
}

// ReadAll makes a call for each VM, as a list never includes userData.
func (c *client) ReadAll(ctx context.Context, refs []cloud.Ref, each func(int, cloud.Instance, error)) {
	cloud.Each(len(refs), func(i int) {
		var found cloud.Instance
		err := cloud.Patiently(ctx, func() (err error) {
			found, err = c.Read(ctx, refs[i])
			return err
		})
		each(i, found, err)
	})
}
