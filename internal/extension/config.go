package extension

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	extensionscontroller "github.com/gardener/gardener/extensions/pkg/controller"
	gardencore "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	"github.com/gardener/gardener/pkg/utils"
	"github.com/gardener/gardener/pkg/utils/imagevector"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cliflags"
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

	// shootManifests are the same for every shoot.
	shootManifests map[string][]byte
	// sample is the controller's Deployment for a Shoot that sets nothing.
	sample appsv1.Deployment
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
	if err := c.overwriteImage(); err != nil {
		return Config{}, fmt.Errorf("%s: %w", imagevector.OverrideEnv, err)
	}
	if err := c.renderSample(); err != nil {
		return Config{}, fmt.Errorf("controller: %w", err)
	}
	return c, nil
}

// overwriteImage lets an entry in Gardener's image vector overwrite win over controller.image.
func (c *Config) overwriteImage() error {
	vector, _, err := imagevector.WithEnvOverride(nil, nil, imagevector.OverrideEnv)
	entry, _ := vector.FindImage(Type) // fails only where there is none
	if entry == nil {
		return err
	}
	image := Values{"ref": entry.String()}
	if entry.Ref == nil && entry.Tag == nil {
		image = Values{"ref": "", "repository": *entry.Repository}
	}
	c.Controller = utils.MergeMaps(c.Controller, Values{"image": image})
	return nil
}

// renderSample renders the chart as a shoot would get it, and checks the controller's arguments.
func (c *Config) renderSample() error {
	values, _ := c.seedValues(&extensionscontroller.Cluster{Shoot: &gardencore.Shoot{}}, true) // an empty Shoot has no mistake
	seed, seedErr := render(metav1.NamespaceDefault, values)
	shoot, shootErr := render(metav1.NamespaceSystem, c.shootValues())
	if err := cmp.Or(seedErr, shootErr); err != nil {
		return err
	}
	c.shootManifests = resourceData(shoot)
	if err := yaml.UnmarshalStrict([]byte(seed.FileContent("deployment.yaml")), &c.sample); err != nil {
		return err
	}
	return cliflags.CheckRun(c.sample.Spec.Template.Spec.Containers[0].Args[1:])
}

// checkDeployment has the API server try the sample. One that it refuses would leave each shoot its old, uncapped pod.
func (c Config) checkDeployment(ctx context.Context, seed client.Writer, namespace string) error {
	deployment := c.sample.DeepCopy()
	deployment.Namespace = namespace
	// A policy of the seed may treat our namespace unlike a shoot's, so a mere denial is no verdict.
	if err := seed.Create(ctx, deployment, client.DryRunAll); apierrors.IsForbidden(err) {
		log.FromContext(ctx).Error(err, "Cannot check the values under controller")
	} else if err != nil {
		return fmt.Errorf("check the values under controller: %w", err)
	}
	return nil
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
