package e2e

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/userdata-scrubber/userdata-scrubber/internal/report/audit/report"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// Made up, and in pieces so that no scanner takes them for real.
const (
	auditKeyBody = "bWFkZSB1cCBmb3IgYSB0ZXN0LCBhbmQgbm8ga2V5IGF0IGFsbCwgcmVhbGx5IG5v"
	auditAWSKey  = "AKIA" + "QQQQ2222WWWW3333"
)

var (
	auditToken       = regexp.MustCompile(`(?m)^([a-z0-9]{6})\.([a-z0-9]{16})$`)
	auditLeakyScript = "#!/bin/bash\nexport KEY=" + auditAWSKey + "\ncat << EOF | base64 -d > \"/etc/node.key\"\n" +
		base64.StdEncoding.EncodeToString([]byte("-----BEGIN EC "+"PRIVATE KEY-----\n"+auditKeyBody+"\n")) + "\nEOF\n"
)

// reader runs audit and explain as a user with the roles that the manual gives.
type reader struct {
	*sandboxtest.Env
	control, target *sandbox.Proxy
}

func newReader(env *sandboxtest.Env) reader {
	env.T.Helper()
	manual, err := os.ReadFile("../../docs/audit.md")
	env.Must(err)
	blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(manual, -1)
	r := reader{Env: env}
	var inControl, inTarget rbacv1.Role
	env.Must(yaml.UnmarshalStrict(blocks[0][1], &inControl))
	env.Must(yaml.UnmarshalStrict(blocks[1][1], &inTarget))
	r.grant(env.Control, env.Namespace, inControl.Rules...)
	r.grant(env.Target, "", inTarget.Rules...)
	r.control, err = env.NewProxy(env.Control, env.Control.User(env.Namespace))
	env.Must(err)
	r.target, err = env.NewProxy(env.Target, env.Target.User(env.Namespace))
	env.Must(err)
	return r
}

// grant gives the user rights in one namespace, or in all, and waits until they hold.
func (r reader) grant(cluster *sandbox.Cluster, namespace string, rules ...rbacv1.PolicyRule) {
	r.T.Helper()
	ctx := r.T.Context()
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{GenerateName: "audit-"}, Rules: rules}
	r.Must(cluster.Client.Create(ctx, role))
	meta := metav1.ObjectMeta{Name: role.Name, Namespace: namespace}
	ref := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role.Name}
	user := []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: r.Namespace}}
	if namespace == "" {
		r.Must(cluster.Client.Create(ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: meta, RoleRef: ref, Subjects: user}))
	} else {
		r.Must(cluster.Client.Create(ctx, &rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: ref, Subjects: user}))
	}
	r.Eventually(func() error {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: r.Namespace,
			ResourceAttributes: &authorizationv1.ResourceAttributes{
				Namespace: namespace, Group: rules[0].APIGroups[0], Resource: rules[0].Resources[0], Verb: rules[0].Verbs[0],
			},
		}}
		if err := cluster.Client.Create(ctx, review); err != nil || review.Status.Allowed {
			return err
		}
		return errors.New("the role does not hold yet")
	})
}

// exec also fails the test on another exit status, on any write, and on a secret in the output.
func (r reader) exec(code int, command string, args ...string) sandboxtest.Result {
	r.T.Helper()
	gates := []*sim.Gate{r.control.Gate(), r.target.Gate(), r.AWS.Gate(), r.GCP.Gate(), r.Azure.Gate()}
	writes := func() (n int) {
		for _, gate := range gates {
			n += len(sandboxtest.Calls(gate, func(call sim.Call) bool { return call.Write || call.DryRun }))
		}
		return n
	}
	before := writes()
	result := r.Exec(slices.Concat([]string{command, "--cloud-qps=0", "--control-kubeconfig=" + r.control.Kubeconfig, "--target-kubeconfig=" + r.target.Kubeconfig}, args)...)
	if result.Code != code || writes() != before {
		r.T.Fatalf("%s %v exited with %d, want %d, after %d writes:\n%s%s", command, args, result.Code, code, writes()-before, result.Stdout, result.Stderr)
	}
	secrets := []string{sandbox.UserDataMarker, auditKeyBody[:20], auditAWSKey}
	for _, m := range r.Machines() {
		for _, token := range auditToken.FindAllStringSubmatch(string(m.UserData), -1) {
			secrets = append(secrets, token[2])
		}
		for key, value := range m.Pool.Credentials {
			if strings.Contains(strings.ToLower(key), "secret") {
				secrets = append(secrets, string(value))
			}
		}
	}
	for _, secret := range secrets {
		if strings.Contains(result.Stdout+result.Stderr, secret) {
			r.T.Errorf("%s %v printed the secret %q", command, args, secret)
		}
	}
	return result
}

func (r reader) audit(code int, args ...string) report.Report {
	r.T.Helper()
	var got report.Report
	r.Must(json.Unmarshal([]byte(r.exec(code, "audit", append(args, "-o", "json")...).Stdout), &got))
	return got
}

func auditRow(t *testing.T, r report.Report, m *sandbox.Machine) report.Machine {
	t.Helper()
	at := slices.IndexFunc(r.Machines, func(row report.Machine) bool { return row.Name == m.Name })
	if at < 0 {
		t.Fatalf("%s is not in %+v", m.Name, r)
	}
	return r.Machines[at]
}

// auditExpect compares a row's format, findings and plan, written as "shell [A B] restart (Reason)".
func auditExpect(t *testing.T, r report.Report, m *sandbox.Machine, want string) {
	t.Helper()
	row := auditRow(t, r, m)
	if got := fmt.Sprint(row.Format, " ", row.Findings, " ", row.Enforce); got != want {
		t.Errorf("%s is %q, want %q\n%+v", m.Name, got, want, row)
	}
}

func auditMachine(env *sandboxtest.Env, spec sandbox.PoolSpec) *sandbox.Machine {
	env.T.Helper()
	spec.Size = max(spec.Size, 1)
	return env.Pool(spec).Machines()[0]
}

func auditCalls(gate *sim.Gate, op string) int {
	return len(sandboxtest.Calls(gate, func(call sim.Call) bool { return !call.Auth && strings.Contains(call.Op, op) }))
}
