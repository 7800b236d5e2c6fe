package explain

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
)

func (e *explanation) policy() {
	p := e.Input.Policy
	e.row("SETTING", "VALUE", "FROM")
	for _, key := range policy.Keys {
		e.row(string(key), value(p, key), e.origin(p.Sources[key])+e.overridden(key))
	}
}

func (e *explanation) warning() {
	var fromClass []string
	for _, key := range policy.Keys {
		if e.Input.Policy.Sources[key] == policy.FromClass {
			fromClass = append(fromClass, string(key))
		}
	}
	if len(fromClass) > 0 {
		e.row("Warning:", "Gardener makes a new MachineClass when the pool changes, and would drop the setting of "+
			strings.Join(fromClass, ", ")+". Use the worker pool's annotations in the Shoot.")
	}
}

// value never shows a replacement, which is userdata like any other.
func value(p policy.Policy, key policy.Key) string {
	if p.Err != nil && strings.Contains("; "+p.Err.Error(), fmt.Sprintf("; %s (", key)) {
		return "invalid"
	}
	switch key {
	case policy.KeyMode:
		return string(p.Mode)
	case policy.KeyReplacement:
		if p.Replacement == "" {
			return "blank"
		}
		return fmt.Sprintf("%d bytes, %.19s", len(p.Replacement), p.Digest())
	case policy.KeyRestart:
		return string(p.Restart)
	case policy.KeyAcceptRisks:
		return cmp.Or(strings.Trim(fmt.Sprint(p.Risks), "[]"), "none")
	case policy.KeyMinAge:
		return p.MinAge.String()
	case policy.KeyWindow:
		if p.Window == nil {
			return "always"
		}
		return p.Window.String()
	}
	return string(p.GuestCopies)
}

func (e *explanation) origin(source policy.Source) string {
	switch {
	case source == policy.BuiltIn:
		return "built-in default"
	case source == policy.FromClass:
		return "MachineClass " + e.Input.Machine.Class
	case source == policy.FromDeployment:
		return "MachineDeployment " + e.Input.Machine.Deployment
	case source == policy.FromPool && e.Input.Deployment != nil:
		return "pool (MachineDeployment " + e.Input.Deployment.Name + ")"
	case source == policy.FromPool:
		return "pool (the Machine's nodeTemplate)"
	}
	return string(source)
}

// overridden names the weaker places that set the key too.
func (e *explanation) overridden(key policy.Key) string {
	var losers []string
	for _, layer := range e.source.Layers(e.Input.Machine) {
		if policy.Resolve(layer).Sources[key] != policy.BuiltIn && layer.Source != e.Input.Policy.Sources[key] {
			losers = append(losers, string(layer.Source))
		}
	}
	if len(losers) == 0 {
		return ""
	}
	return ", overriding " + strings.Join(losers, " and ")
}
