package extension

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	gardencore "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
)

// Config is what a landscape's operator decides for all shoots. Make one with ParseConfig.
type Config struct {
	// DryRun and ForbidRestarts are caps, which no pool can lift.
	DryRun         bool `json:"dryRun"`
	ForbidRestarts bool `json:"forbidRestarts"`
	// Defaults are the lowest layer of the opt-in. For each key the last matching rule wins.
	Defaults []Rule `json:"defaults"`
	// Controller holds values of the controller's chart.
	Controller Values `json:"controller"`
}

// Rule gives default settings to the shoots that it matches.
type Rule struct {
	// Providers are Shoot provider types. None means all.
	Providers []string `json:"providers"`
	// ShootSelector matches a Shoot's labels. An empty one matches all.
	ShootSelector metav1.LabelSelector `json:"shootSelector"`
	// Settings are annotation keys without their prefix.
	Settings map[string]string `json:"settings"`

	selector    labels.Selector
	annotations map[string]string
}

// ownValues are the chart values that the extension decides, with what to use instead.
var ownValues = map[string]string{
	"defaults":      "use the top-level defaults",
	"dryRun":        "use the top-level dryRun",
	"startupTaints": "add --startup-taint to controller.extraArgs",
	"gardener":      "remove it",
	"target":        "remove it",
}

// ParseConfig reads and checks the configuration, so that a mistake stops the extension and not each shoot's reconcile.
func ParseConfig(data []byte) (Config, error) {
	var c Config
	if err := yaml.UnmarshalStrict(data, &c); err != nil {
		return Config{}, err
	}
	for i := range c.Defaults {
		if err := c.Defaults[i].compile(); err != nil {
			return Config{}, fmt.Errorf("defaults[%d]: %w", i, err)
		}
	}
	for key := range c.Controller {
		if advice, own := ownValues[key]; own {
			return Config{}, fmt.Errorf("controller.%s is set by the extension: %s", key, advice)
		}
	}
	if _, err := render(metav1.NamespaceDefault, c.Controller); err != nil {
		return Config{}, fmt.Errorf("controller: %w", err)
	}
	return c, nil
}

func (r *Rule) compile() (err error) {
	if len(r.Settings) == 0 {
		return errors.New("settings is empty")
	}
	if r.selector, err = metav1.LabelSelectorAsSelector(&r.ShootSelector); err != nil {
		return fmt.Errorf("shootSelector: %w", err)
	}
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(r.Settings)) {
		pairs = append(pairs, key+"="+r.Settings[key])
	}
	r.annotations, err = policy.ParseDefaults(pairs)
	return err
}

func (r *Rule) matches(shoot *gardencore.Shoot) bool {
	isProvider := func(name string) bool { return strings.EqualFold(strings.TrimSpace(name), shoot.Spec.Provider.Type) }
	return (len(r.Providers) == 0 || slices.ContainsFunc(r.Providers, isProvider)) && r.selector.Matches(labels.Set(shoot.Labels))
}

// DefaultsFor returns the landscape's settings for a shoot, as annotations.
func (c Config) DefaultsFor(shoot *gardencore.Shoot) map[string]string {
	annotations := map[string]string{}
	for _, rule := range c.Defaults {
		if rule.matches(shoot) {
			maps.Copy(annotations, rule.annotations)
		}
	}
	return annotations
}
