package extension

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	extensionscontroller "github.com/gardener/gardener/extensions/pkg/controller"
	"github.com/gardener/gardener/pkg/chartrenderer"
	"k8s.io/apimachinery/pkg/version"

	"github.com/userdata-scrubber/userdata-scrubber/charts"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cliflags"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// Values are Helm values. The chart's schema checks them.
type Values = map[string]any

// shootValues render the controller's rights in the shoot, and the node wipe.
func (c Config) shootValues() Values {
	values := Values{"gardener": Values{"enabled": true}, "target": Values{"rbacOnly": true}}
	maps.Copy(values, c.Controller)
	return values
}

// seedValues render the controller in the shoot's namespace. They can be used even with a mistake in the Shoot.
func (c Config) seedValues(cluster *extensionscontroller.Cluster, running bool) (_ Values, mistake error) {
	defaults := map[string]string{}
	for annotation, value := range c.DefaultsFor(cluster.Shoot) {
		defaults[strings.TrimPrefix(annotation, record.Prefix)] = value
	}
	taints := []string{}
	if autoscaler := cluster.Shoot.Spec.Kubernetes.ClusterAutoscaler; autoscaler != nil {
		// ignoreTaints is the earlier name of startupTaints.
		for _, key := range slices.Concat(autoscaler.StartupTaints, autoscaler.IgnoreTaints) {
			key = strings.TrimSpace(key)
			if err := cliflags.CheckRun([]string{"--startup-taint=" + key}); err != nil {
				// With it the controller would not start, and without it a node could be scrubbed too early.
				mistake = fmt.Errorf("nothing is scrubbed until the Shoot's clusterAutoscaler.startupTaints and ignoreTaints are corrected: %w", err)
			} else if key != "" {
				taints = append(taints, key)
			}
		}
	}
	values := Values{
		"defaults":      defaults,
		"dryRun":        c.DryRun || mistake != nil,
		"startupTaints": taints,
		"gardener": Values{
			"enabled":                      true,
			"genericTokenKubeconfigSecret": extensionscontroller.GenericTokenKubeconfigSecretNameFromCluster(cluster),
		},
	}
	maps.Copy(values, c.Controller)
	if c.ForbidRestarts {
		values["maxConcurrentRestarts"] = 0
	}
	if !running {
		values["replicas"] = 0
	}
	return values, mistake
}

// render renders the controller's chart. Gardener's renderer leaves the hooks out.
func render(namespace string, values Values) (*chartrenderer.RenderedChart, error) {
	// No template depends on the server's version.
	return chartrenderer.NewWithServerVersion(&version.Info{}).RenderEmbeddedFS(charts.Controller, charts.ControllerPath, Type, namespace, values)
}

// resourceData returns a ManagedResource's data. The chart's AsSecretData would lose objects that differ only in their namespace.
func resourceData(chart *chartrenderer.RenderedChart) map[string][]byte {
	return map[string][]byte{"manifests.yaml": chart.Manifest()}
}
