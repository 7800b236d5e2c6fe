package install

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/VictoriaMetrics/metricsql"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/install/deploytest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

// query is a PromQL expression, with the text that may use its labels.
type query struct{ expr, text string }

func TestAlertsAndDashboardUseOnlyWhatIsServed(t *testing.T) {
	env := newEnv(t, clusters.Single())
	env.Must(deploytest.InstallGardenerCRDs(env.Control, deploytest.MonitoringCRDs...))
	install(env, "--set=monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true,monitoring.labels.release=prometheus")
	// A scrub, a halt and drift, so that each metric has a series.
	live := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Size: 2, Policy: enforce})
	bad := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 1, Policy: enforce}).Machines()[0]
	env.AWS.Set(bad.Name, func(s *awssim.Settings) { s.RefuseModify = -1 })
	run := deploytest.RunController(env)
	env.WaitForAll(live, record.Scrubbed, "")
	env.WaitFor(bad, record.Failed, record.RestartFailed)
	drifting := live.Machines()[0]
	for range 2 {
		env.Eventually(func() error {
			if bytes.Contains(drifting.VM().UserData["startup-script"], []byte(sandbox.UserDataMarker)) {
				return errors.New("the script is still there")
			}
			return nil
		})
		env.WaitFor(drifting, record.Scrubbed, "")
		env.GCP.SetUserData(drifting.Name, "startup-script", drifting.UserData)
		env.GCP.Reboot(drifting.Name)
	}
	env.WaitFor(drifting, record.Failed, record.Drift)

	alerts, panels := alertQueries(env), dashboardQueries(env)
	if len(alerts) < 6 || len(panels) == 0 {
		t.Fatalf("found %d alerts and %d panels' queries", len(alerts), len(panels))
	}
	for _, q := range slices.Concat(alerts, panels) {
		env.Eventually(func() error { return q.check(strings.Split(get(env, run.MetricsURL), "\n")) })
	}
}

func alertQueries(env *sandboxtest.Env) (queries []query) {
	data, err := env.Control.Clientset.Discovery().RESTClient().Get().
		AbsPath("/apis/monitoring.coreos.com/v1/namespaces", env.Namespace, "prometheusrules", release).DoRaw(env.T.Context())
	env.Must(err)
	var object struct {
		Spec struct {
			Groups []struct {
				Rules []struct {
					Expr        string
					Annotations struct{ Description string }
				}
			}
		}
	}
	env.Must(json.Unmarshal(data, &object))
	for _, group := range object.Spec.Groups {
		for _, rule := range group.Rules {
			queries = append(queries, query{rule.Expr, rule.Annotations.Description})
		}
	}
	return queries
}

func dashboardQueries(env *sandboxtest.Env) (queries []query) {
	configMap, err := env.Control.Clientset.CoreV1().ConfigMaps(env.Namespace).Get(env.T.Context(), release+"-dashboard", metav1.GetOptions{})
	env.Must(err)
	var dashboard struct {
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	env.Must(json.Unmarshal([]byte(configMap.Data[release+".json"]), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, query{target.Expr, target.LegendFormat})
		}
	}
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			metric, _, _ := strings.Cut(strings.TrimPrefix(variable.Query, "label_values("), ",")
			queries = append(queries, query{expr: metric})
		}
	}
	return queries
}

var labelInText = regexp.MustCompile(`\{\{ ?(?:\$labels\.)?(\w+) ?\}\}`)

// check wants, for each selector, a served series with the values that it asks for and the labels that the query uses.
func (q query) check(served []string) error {
	parsed, err := metricsql.Parse(q.expr)
	if err != nil {
		return sandbox.Final(err)
	}
	var selectors []*metricsql.MetricExpr
	var used []string
	metricsql.VisitAll(parsed, func(e metricsql.Expr) {
		switch e := e.(type) {
		case *metricsql.MetricExpr:
			selectors = append(selectors, e)
		case *metricsql.AggrFuncExpr:
			used = append(used, e.Modifier.Args...)
		}
	})
	for _, match := range labelInText.FindAllStringSubmatch(q.text, -1) {
		if !slices.Contains(used, match[1]) {
			return sandbox.Final(fmt.Errorf("%q uses the label %s, which %s drops", q.text, match[1], q.expr))
		}
	}
	for _, selector := range selectors {
		filters := selector.LabelFilterss[0]
		var parts []string
		for _, label := range used {
			parts = append(parts, label+`="`)
		}
		for _, filter := range filters[1:] {
			if filter.IsNegative || filter.IsRegexp {
				parts = append(parts, filter.Label+`="`)
			} else {
				parts = append(parts, fmt.Sprintf("%s=%q", filter.Label, filter.Value))
			}
		}
		// Prometheus adds this one.
		parts = slices.DeleteFunc(parts, func(part string) bool { return strings.HasPrefix(part, "namespace=") })
		if !slices.ContainsFunc(served, func(line string) bool { return isSeries(line, filters[0].Value, parts) }) {
			return fmt.Errorf("%s: no series %s with %v is served", q.expr, filters[0].Value, parts)
		}
	}
	return nil
}

func isSeries(line, name string, parts []string) bool {
	labels, named := strings.CutPrefix(strings.Replace(line, "{", " ,", 1), name+" ")
	return named && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(labels, ","+part) })
}
