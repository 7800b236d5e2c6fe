package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

var readChecks = []check{
	{"a read of many agrees with a read of one", (*subject).readMany},
	{"an absent VM is NotFound", func(s *subject, ctx context.Context) error {
		return s.readFails(ctx, s.absent, cloud.NotFound)
	}},
	{"another Machine's VM is an IdentityMismatch", func(s *subject, ctx context.Context) error {
		ref := s.ref
		ref.Machine = s.absent.Machine
		return s.readFails(ctx, ref, cloud.IdentityMismatch)
	}},
	{"another cluster's VM is an IdentityMismatch", func(s *subject, ctx context.Context) error {
		ref := s.ref
		ref.Spec = bytes.ReplaceAll(ref.Spec, []byte("cluster/"+Cluster), []byte("cluster/other"))
		ref.Spec = bytes.ReplaceAll(ref.Spec, []byte("cluster-"+Cluster), []byte("cluster-other"))
		return s.readFails(ctx, ref, cloud.IdentityMismatch)
	}},
	{"wrong credentials are InvalidCredentials", (*subject).wrongCredentials},
	{"a probe changes nothing", func(s *subject, ctx context.Context) error {
		instance, err := s.read(ctx)
		if err != nil {
			return err
		}
		if err := instance.Probe(ctx); err != nil {
			return err
		}
		return s.untouched(ctx)
	}},
}

func (s *subject) readFails(ctx context.Context, ref cloud.Ref, kind cloud.Kind) error {
	_, err := s.client.Read(ctx, ref)
	return wantKind(err, kind)
}

func (s *subject) readMany(ctx context.Context) error {
	results := []error{errors.New("the VM was left out"), errors.New("the absent VM was left out")}
	s.client.ReadAll(ctx, []cloud.Ref{s.ref, s.absent}, func(i int, instance cloud.Instance, err error) {
		if i == 1 {
			err = wantKind(err, cloud.NotFound)
		} else if err == nil {
			err = sameSlots(instance.VM().Slots, s.found.Slots)
		}
		results[i] = err
	})
	return errors.Join(results...)
}

var (
	secretKey   = regexp.MustCompile(`(?i)^token$|secret`)
	clientEmail = regexp.MustCompile(`"client_email"\s*:\s*"`)
)

func (s *subject) wrongCredentials(ctx context.Context) error {
	spoiled := maps.Clone(s.secrets)
	for key, value := range spoiled {
		if secretKey.MatchString(key) {
			spoiled[key] = slices.Concat(bytes.TrimSpace(value), []byte("wrong"))
		} else {
			spoiled[key] = clientEmail.ReplaceAll(value, []byte("${0}wrong"))
		}
	}
	client, err := s.driver.Connect(spoiled)
	if err != nil {
		return fmt.Errorf("the cloud was not asked: %w", err)
	}
	_, err = client.Read(ctx, s.ref)
	return wantKind(err, cloud.InvalidCredentials)
}

// untouched checks that the VM has been running all along, and has its own userdata.
func (s *subject) untouched(ctx context.Context) error {
	instance, err := s.read(ctx)
	if err != nil {
		return err
	}
	if status := instance.VM().Status; status.Power != cloud.Running || !status.LaunchedAt.Equal(s.found.Status.LaunchedAt) {
		return fmt.Errorf("the VM is %s, and was launched at %v", status.Power, status.LaunchedAt)
	}
	return s.holds(ctx, s.slot().Value)
}
