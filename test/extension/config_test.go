package extension

import (
	"maps"
	"strings"
	"testing"

	gardencore "github.com/gardener/gardener/pkg/apis/core/v1beta1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/extension"
	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

const landscape = `
defaults:
- settings: {mode: dry-run}
- providers: [" GCP", azure]
  settings: {Mode: enforce}
- shootSelector:
    matchExpressions: [{key: stage, operator: In, values: [production]}]
  settings: {restart: never}
`

var mistakes = map[string]string{
	"dryRuns: true":                                                      "dryRuns",
	"forbidRestarts: sometimes":                                          "forbidRestarts",
	"defaults: [{providers: [aws]}]":                                     "defaults[0]: settings is empty",
	"defaults: [{settings: {mode: enforced}}]":                           `"enforced" is not one of`,
	"defaults: [{settings: {mode: enforce}, selector: {}}]":              "selector",
	"defaults: [{settings: {restart-window: 22:00-04:00 Europe/Berln}}]": "Berln",
	"defaults: [{settings: {mode: enforce}, shootSelector: {matchExpressions: [{operator: Near}]}}]": "shootSelector",
	"controller: {resources: {limits: {memory: 200MB}}}":                                             "200MB",
	"controller: {affinity: {nodeAffinity: {required: {}}}}":                                         "required",
	"controller: {extraArgs: [--drain-timout=20m]}":                                                  "--drain-timout",
	"controller: {extraArgs: [--drain-timeout=20]}":                                                  "missing unit",
	"controller: {extraArgs: [--drain-timeout=0s]}":                                                  "--drain-timeout must be positive",
	"controller: {extraArgs: [--drain-timeout]}":                                                     "--drain-timeout",
	"controller: {extraArgs: [--restart-poll-interval=1h]}":                                          "--restart-poll-interval",
	"controller: {extraArgs: [--cloud-qps=-1]}":                                                      "--cloud-qps",
	"controller: {extraArgs: [--default=mode=on]}":                                                   `"on" is not one of`,
	"controller: {extraArgs: [--startup-taint=a=b]}":                                                 "a=b",
	"controller: {extraArgs: [--]}":                                                                  "not taken as a flag",
	"controller: {extraArgs: [--help]}":                                                              "help",
	"controller: {dryRun: false}":                                                                    "use the top-level dryRun",
	"controller: {image: {repositry: mine}}":                                                         "repositry",
}

func TestDefaultsGoByProviderAndSelector(t *testing.T) {
	config, err := extension.ParseConfig([]byte(strings.ReplaceAll(landscape, "\n", "\r\n")))
	if err != nil {
		t.Fatal(err)
	}
	const mode, restart = record.Prefix + "mode", record.Prefix + "restart"
	for _, c := range []struct {
		name, provider, stage string
		want                  map[string]string
	}{
		{"a rule with no condition matches all", "aws", "", map[string]string{mode: "dry-run"}},
		{"a later rule wins", "gcp", "", map[string]string{mode: "enforce"}},
		{"rules add up", "azure", "production", map[string]string{mode: "enforce", restart: "never"}},
	} {
		shoot := &gardencore.Shoot{}
		shoot.Spec.Provider.Type, shoot.Labels = c.provider, map[string]string{"stage": c.stage}
		if got := config.DefaultsFor(shoot); !maps.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}

func TestConfigRefusesMistakes(t *testing.T) {
	for text, want := range mistakes {
		if _, err := extension.ParseConfig([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", text, err, want)
		}
	}
}

func FuzzParseConfig(f *testing.F) {
	f.Add(landscape)
	for text := range mistakes {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		config, err := extension.ParseConfig([]byte(text))
		if err != nil {
			return
		}
		defaults := policy.Layer{Source: policy.FromFlag, Annotations: config.DefaultsFor(&gardencore.Shoot{})}
		if err := policy.Resolve(defaults).Err; err != nil {
			t.Errorf("accepted defaults that the controller refuses: %v", err)
		}
	})
}
