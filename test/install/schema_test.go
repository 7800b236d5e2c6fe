package install

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	chartutil "helm.sh/helm/v4/pkg/chart/common/util"

	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/test/install/deploytest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

const extensionChart = "charts/gardener-extension-userdata-scrubber"

// settingSamples hold good values, bad ones, and pieces from which to make up more.
var settingSamples = map[policy.Key]struct{ good, bad, pieces []string }{
	policy.KeyMode:        {good: []string{" Dry-Run\r\n"}, bad: []string{"", "enforced"}},
	policy.KeyRestart:     {good: []string{"IF-RISKY\u00a0"}, bad: []string{"always"}},
	policy.KeyGuestCopies: {good: []string{"Wipe "}, bad: []string{"true"}},
	policy.KeyReplacement: {good: []string{"", "#!/bin/sh\n"}},
	policy.KeyAcceptRisks: {
		good:   []string{"", " None ", "local-disks", "Downtime , tight-budgets,no-replacement,"},
		bad:    []string{"local-disk", "all", "none,downtime", "downtime tight-budgets"},
		pieces: []string{"local-disks", "NO-replacement", "downtime", "tight-budgets", "none", ",", ",", " ", "\n", "s"},
	},
	policy.KeyWindow: {
		good:   []string{"", "Always", "00:00-24:00", "mon-FRI  22:00 – 4:00 europe/berlin\n", "Saturday, Sun 9:00-17:00 UTC", "1:00-2:00 Etc/GMT+1", "1:00-2:00 CET"},
		bad:    []string{"nightly", "22-04", "Mon-Fri", "Mo-Fr 22:00-04:00", "24:00-04:00", "22:00-25:00", "22:60-04:00", "22:00-04:00 CEST", "22:00-04:00 Europa/Berlin", "22:00-04:00 Local"},
		pieces: []string{"Mon", "tues", "Friday", "Sa", "-", " - ", ",", " ", "\t", "22:00-04:00", "22:00-04:00", "9:30 –24:00", "24:01", "0", " UTC", "always"},
	},
	policy.KeyMinAge: {
		good:   []string{"0", "90m", " 7D ", "24h", "1d12h", "1d 12h", "1.5h"},
		bad:    []string{"", "7", "-1h", "1w", "7 days", "12h1d", "d"},
		pieces: []string{"0", "1", "2", ".", "d", "D", "h", "m", "s", " ", "+", "w"},
	},
}

// beyondAPattern matches the mistakes that only the controller can see.
var beyondAPattern = regexp.MustCompile(`opens and closes at the same time|is more than|/.* is not a time zone`)

func policyVerdict(key policy.Key, value string) error {
	_, err := policy.ParseDefaults([]string{string(key) + "=" + value})
	return err
}

func readSchema(t *testing.T, chart string) []byte {
	t.Helper()
	root, err := sandbox.Root()
	if err != nil {
		t.Fatal(err)
	}
	schema, err := os.ReadFile(filepath.Join(root, chart, "values.schema.json"))
	if err != nil {
		t.Fatal(err)
	}
	return schema
}

func TestSchemasAndControllerAgreeOnSettings(t *testing.T) {
	type object = map[string]any
	for chart, place := range map[string]func(object) object{
		chart: func(settings object) object {
			return object{"defaults": settings, "dryRun": false, "maxConcurrentRestarts": 1, "replicas": 1}
		},
		extensionChart: func(settings object) object {
			return object{"config": object{"defaults": []any{object{"settings": settings}}}}
		},
	} {
		schema := readSchema(t, chart)
		for _, key := range policy.Keys {
			samples := settingSamples[key]
			if len(samples.good) == 0 {
				t.Errorf("%s has no samples", key)
			}
			for good, values := range map[bool][]string{true: samples.good, false: samples.bad} {
				for _, value := range values {
					bySchema, byPolicy := chartutil.ValidateAgainstSingleSchema(place(object{string(key): value}), schema), policyVerdict(key, value)
					if (bySchema == nil) != good || (byPolicy == nil) != good {
						t.Errorf("%s=%q: %s says %v, and the controller %v", key, value, chart, bySchema, byPolicy)
					}
				}
			}
			if samples.pieces != nil {
				checkMadeUpValues(t, schema, key, samples.pieces)
			}
		}
	}
}

// checkMadeUpValues uses the pattern alone, since Helm compiles the whole schema for each call.
func checkMadeUpValues(t *testing.T, schema []byte, key policy.Key, pieces []string) {
	t.Helper()
	var parsed struct {
		Definitions struct {
			Settings struct {
				Properties map[policy.Key]struct{ Pattern string }
			}
		}
	}
	if err := json.Unmarshal(schema, &parsed); err != nil {
		t.Fatal(err)
	}
	pattern, random := regexp.MustCompile(parsed.Definitions.Settings.Properties[key].Pattern), rand.New(rand.NewPCG(1, 2))
	for range 10_000 {
		var value strings.Builder
		for range 1 + random.IntN(6) {
			value.WriteString(pieces[random.IntN(len(pieces))])
		}
		err := policyVerdict(key, value.String())
		if matches := pattern.MatchString(value.String()); matches != (err == nil) && (err == nil || !beyondAPattern.MatchString(err.Error())) {
			t.Fatalf("%s=%q: the pattern matches: %t, and the controller says %v", key, value.String(), matches, err)
		}
	}
}

func TestAnUnquotedZeroIsAMinAge(t *testing.T) {
	env := newEnv(t, clusters)
	manifests := deploytest.Succeed(env, deploytest.StartHelm(env, env.Control, "template", release, deploytest.Path(env, chart), "--set=defaults.min-age=0"))
	if !strings.Contains(manifests, `"--default=min-age=0"`) {
		t.Error("the controller does not get --default=min-age=0")
	}
}
