package plan

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/userdata-scrubber/userdata-scrubber/internal/bootstrap"
)

// Settings are the operator's flags that a decision rests on. The controller publishes them in the ledger.
type Settings struct {
	// Self is the pod that the controller runs in, if any.
	Self                  types.NamespacedName `json:"self,omitzero"`
	Gate                  bootstrap.Gate       `json:"gate"`
	Settle                time.Duration        `json:"settle"`
	DryRun                bool                 `json:"dryRun"`
	MaxConcurrentRestarts int                  `json:"maxConcurrentRestarts"`
	DrainTimeout          time.Duration        `json:"drainTimeout"`
	RestartTimeout        time.Duration        `json:"restartTimeout"`
	// RecheckInterval is how often a scrubbed VM is read again. With zero, only a boot is a reason to.
	RecheckInterval time.Duration `json:"recheckInterval"`
	// BalancerDelay is how long before its stop a node leaves the load balancers. With zero it is not taken out.
	BalancerDelay time.Duration `json:"balancerDelay"`
	// NodeWipe is set where the chart has installed the DaemonSet that wipes a node.
	NodeWipe        bool          `json:"nodeWipe"`
	NodeWipeTimeout time.Duration `json:"nodeWipeTimeout"`
}

// DefaultSettings returns the flags' defaults.
func DefaultSettings() Settings {
	return Settings{
		Gate:                  bootstrap.Gate{AgentAnnotation: bootstrap.DefaultAgentAnnotation},
		Settle:                30 * time.Second,
		MaxConcurrentRestarts: 1,
		DrainTimeout:          10 * time.Minute,
		RestartTimeout:        10 * time.Minute,
		RecheckInterval:       24 * time.Hour,
		BalancerDelay:         time.Minute,
		NodeWipeTimeout:       5 * time.Minute,
	}
}

// Normalize trims the settings, and names the flag of one that is wrong.
func (s *Settings) Normalize() (err error) {
	s.Gate.AgentAnnotation = strings.TrimSpace(s.Gate.AgentAnnotation)
	switch key := s.Gate.AgentAnnotation; {
	case key != "" && len(validation.IsQualifiedName(strings.ToLower(key))) > 0:
		return fmt.Errorf("--agent-annotation %q is not an annotation key", key)
	case s.Settle < 0:
		return errors.New("--settle must not be negative")
	case s.MaxConcurrentRestarts < 0:
		return errors.New("--max-concurrent-restarts must not be negative")
	case s.DrainTimeout <= 0:
		return errors.New("--drain-timeout must be positive")
	case s.RecheckInterval != 0 && s.RecheckInterval < time.Second:
		return errors.New("--recheck-interval must be 0, or at least 1s")
	case s.BalancerDelay < 0:
		return errors.New("--balancer-delay must not be negative")
	case s.NodeWipe && s.NodeWipeTimeout <= 0:
		return errors.New("--node-wipe-timeout must be positive")
	case s.RestartTimeout <= 0:
		return errors.New("--restart-timeout must be positive")
	}
	s.Gate.StartupTaints, err = bootstrap.ParseStartupTaints(s.Gate.StartupTaints)
	return err
}
