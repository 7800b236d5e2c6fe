package provider

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/singleflight"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	userDataKey   = "userData"
	secretTimeout = 10 * time.Second
)

// Connection is a class's way to its cloud. Classes with the same credentials share the Client.
type Connection struct {
	Client cloud.Client
	Class  *view.Class
	// Template is the class's payload, before MCM fills it in.
	Template []byte

	driver      cloud.Driver
	credentials cloud.Secrets
	// versions are those of the class's Secrets in the store when it was made.
	versions []string
	// incomplete says that one of those Secrets could not be had. The others may still hold the credentials.
	incomplete error
}

// Provider is the name of the connection's cloud.
func (c *Connection) Provider() string { return c.driver.Provider() }

type connections struct {
	flight  singleflight.Group
	mu      sync.Mutex
	byClass map[types.NamespacedName]*Connection
}

// Connect returns the connection of a class, made anew if it or its Secrets
// changed. A fault of the class or a Secret is a *cloud.Error.
func (s *Source) Connect(ctx context.Context, class *view.Class) (*Connection, error) {
	c, err := s.connect(ctx, class)
	if err != nil {
		return nil, err
	}
	return c, c.incomplete
}

// Switch returns the way to stop and start the VMs of a class. It needs only
// the credentials, so that a missing payload cannot keep a VM down.
func (s *Source) Switch(ctx context.Context, class *view.Class) (cloud.Switch, error) {
	c, err := s.connect(ctx, class)
	if err != nil {
		return nil, err
	}
	power, ok := c.Client.(cloud.Switch)
	if !ok {
		return nil, cloud.Errorf(cloud.InvalidClass, "the VMs of %s are not restarted", c.Provider())
	}
	return power, nil
}

func (s *Source) connect(ctx context.Context, class *view.Class) (*Connection, error) {
	driver := s.driver(class)
	if driver == nil {
		return nil, cloud.Errorf(cloud.InvalidClass, "the MachineClass is missing, or its provider is not supported")
	}
	versions := make([]string, len(class.Secrets))
	for i, key := range class.Secrets {
		versions[i] = s.Secrets.Item(key).Version
	}
	s.connections.mu.Lock()
	known := s.connections.byClass[class.NamespacedName]
	s.connections.mu.Unlock()
	if known != nil && known.Class == class && slices.Equal(known.versions, versions) {
		return known, nil
	}

	made := s.connections.flight.DoChan(fmt.Sprintf("%p %q", class, versions), func() (any, error) {
		c := &Connection{Class: class, driver: driver, credentials: cloud.Secrets{}, versions: versions}
		if err := s.readSecrets(context.Background(), c); err != nil {
			return nil, err
		}
		if err := s.adopt(c); err != nil {
			return nil, cmp.Or(c.incomplete, err)
		}
		return c, nil
	})
	select {
	case result := <-made:
		if result.Err != nil {
			return nil, result.Err
		}
		return result.Val.(*Connection), nil
	case <-ctx.Done():
		return nil, fmt.Errorf("read the Secrets of class %s: %w", class.Name, ctx.Err())
	}
}

// Template returns a class's payload, whether or not its provider has a driver.
func (s *Source) Template(ctx context.Context, class *view.Class) ([]byte, error) {
	c := &Connection{Class: class, credentials: cloud.Secrets{}}
	if err := s.readSecrets(ctx, c); err != nil || c.Template == nil {
		return nil, cmp.Or(err, c.incomplete)
	}
	return c.Template, nil
}

func (s *Source) readSecrets(ctx context.Context, c *Connection) error {
	class := c.Class
	if len(class.Secrets) == 0 {
		return cloud.Errorf(cloud.InvalidCredentials, "MachineClass %s names no Secret", class.Name)
	}
	// At a high log level, client-go would write the Secret to the context's logger.
	ctx, cancel := context.WithTimeout(logr.NewContext(ctx, logr.Discard()), secretTimeout)
	defer cancel()
	for _, key := range class.Secrets {
		if key.Namespace != class.Namespace {
			c.incomplete = cloud.Errorf(cloud.InvalidCredentials, "MachineClass %s names Secret %s, which is outside its namespace", class.Name, key)
			continue
		}
		switch secret, err := s.Control.Core.Secrets(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{}); {
		case apierrors.IsNotFound(err):
			c.incomplete = cloud.Errorf(cloud.InvalidCredentials, "Secret %s of MachineClass %s does not exist", key.Name, class.Name)
		case err != nil:
			return fmt.Errorf("read Secret %s: %w", key, err)
		default:
			maps.Copy(c.credentials, secret.Data)
		}
	}
	c.Template = c.credentials[userDataKey]
	delete(c.credentials, userDataKey)
	return nil
}

// adopt gives the connection a client and keeps it, and drops those of classes that are gone.
func (s *Source) adopt(c *Connection) (err error) {
	s.connections.mu.Lock()
	defer s.connections.mu.Unlock()
	if s.connections.byClass == nil {
		s.connections.byClass = map[types.NamespacedName]*Connection{}
	}
	for key, other := range s.connections.byClass {
		if other.driver == c.driver && maps.EqualFunc(other.credentials, c.credentials, bytes.Equal) {
			c.Client = other.Client
		}
		if s.Classes.Get(key) == nil {
			delete(s.connections.byClass, key)
		}
	}
	if c.Client == nil {
		if c.Client, err = c.driver.Connect(c.credentials); err != nil {
			return err
		}
	}
	s.connections.byClass[c.Class.NamespacedName] = c
	return nil
}
