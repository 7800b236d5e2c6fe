package provider

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// Settings are the flags of `run` that a decision rests on. Errors name them by their flags.
type Settings = plan.Settings

// DefaultSettings returns the flags' defaults.
func DefaultSettings() Settings { return plan.DefaultSettings() }

// Config says what a Source covers.
type Config struct {
	// Control is the cluster with the Machines, and Target the one with the Nodes, if that is another.
	Control, Target *rest.Config
	Namespace       string
	Drivers         []cloud.Driver
	// Defaults are KEY=VALUE pairs, as --default takes them.
	Defaults []string
	Settings Settings
}

// New checks the configuration and makes the clients. It sends no request.
func New(config Config) (s *Source, err error) {
	switch {
	case config.Control == nil:
		return nil, errors.New("no control cluster is given")
	case len(config.Drivers) == 0:
		return nil, errors.New("no cloud driver is given")
	case len(validation.IsDNS1123Label(config.Namespace)) > 0:
		return nil, fmt.Errorf("--namespace %q is not a namespace's name", config.Namespace)
	}
	s = &Source{Namespace: config.Namespace, Drivers: config.Drivers, Settings: config.Settings, Clock: clock.RealClock{}, ledgerTurn: make(chan struct{}, 1)}
	s.Machines.Link = s.link
	s.Sets.OnChange = func(_, _ *view.Set) { s.Machines.Relink() }
	if err := s.Settings.Normalize(); err != nil {
		return nil, err
	}
	if s.Defaults, err = policy.ParseDefaults(config.Defaults); err != nil {
		return nil, err
	}
	if s.Control, err = cluster.Connect(config.Control); err != nil {
		return nil, err
	}
	if s.Target = s.Control; config.Target != nil {
		s.Target, err = cluster.Connect(config.Target)
	}
	return s, err
}
