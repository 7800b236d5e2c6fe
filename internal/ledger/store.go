package ledger

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Store reads and writes the ledger of one namespace. Its client must not be cached.
type Store struct {
	Client    client.Client
	Namespace string
}

var conflictBackoff = wait.Backoff{Steps: 8, Duration: 5 * time.Millisecond, Factor: 2, Jitter: 1}

// Get reads the ledger, which is empty until someone writes it.
func (s Store) Get(ctx context.Context) (*Ledger, error) {
	_, l, err := s.read(ctx)
	return l, err
}

// Update applies change to the latest ledger and stores the result, if it
// differs. change runs again after a conflict; its error ends the update.
func (s Store) Update(ctx context.Context, change func(*Ledger) error) (*Ledger, error) {
	var result *Ledger
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	err := retry.OnError(conflictBackoff, raced, func() error {
		configMap, l, err := s.read(ctx)
		if err != nil {
			return err
		}
		before, err := l.Encode()
		if err != nil {
			return err
		}
		if err := change(l); err != nil {
			return err
		}
		result = l
		after, err := l.Encode()
		if err != nil || after == before {
			return err
		}
		configMap.Data = map[string]string{Key: after}
		if configMap.ResourceVersion == "" {
			err = s.Client.Create(ctx, configMap)
		} else {
			err = s.Client.Update(ctx, configMap)
		}
		if l.ResourceVersion = configMap.ResourceVersion; err != nil {
			return fmt.Errorf("write the ledger: %w", err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return result, nil
}

func (s Store) read(ctx context.Context) (*corev1.ConfigMap, *Ledger, error) {
	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: Name}}
	if err := s.Client.Get(ctx, client.ObjectKeyFromObject(configMap), configMap); client.IgnoreNotFound(err) != nil {
		return nil, nil, fmt.Errorf("read the ledger: %w", err)
	}
	l, err := Parse(configMap.Data[Key])
	if err != nil {
		return nil, nil, err
	}
	l.ResourceVersion = configMap.ResourceVersion
	return configMap, l, nil
}
