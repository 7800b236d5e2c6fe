package install

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/install/deploytest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
)

func TestChartScrubsOnOneCluster(t *testing.T) {
	env := newEnv(t, clusters.Single())
	install(env)
	scrubsLiveAndByRestart(env)
	checkLeastPrivilege(env, env.Control)
}

func TestChartScrubsOnTwoClusters(t *testing.T) {
	env := newEnv(t, clusters)
	deploytest.Succeed(env, deploytest.StartHelm(env, env.Target, "install", release, deploytest.Path(env, chart), "--set=target.rbacOnly=true"))
	account, err := env.Target.ServiceAccount(t.Context(), env.Namespace, release)
	env.Must(err)
	proxy, err := env.NewProxy(env.Target, account)
	env.Must(err)
	kubeconfig, err := os.ReadFile(proxy.Kubeconfig)
	env.Must(err)
	env.Must(env.Control.Client.Create(t.Context(), &corev1.Secret{ObjectMeta: env.Named("target"), Data: map[string][]byte{"config": kubeconfig}}))

	install(env, "--set=target.kubeconfigSecret=target,target.kubeconfigKey=config")
	scrubsLiveAndByRestart(env)
	checkLeastPrivilege(env, env.Control)
	checkLeastPrivilege(env, env.Target)
	if may(env, env.Control, authorizationv1.ResourceAttributes{Verb: "patch", Resource: "nodes"}) {
		t.Error("the controller may change the Nodes of its control cluster")
	}
	if may(env, env.Target, authorizationv1.ResourceAttributes{Verb: "get", Resource: "secrets", Namespace: env.Namespace}) {
		t.Error("the controller may read Secrets of its target cluster")
	}
}

func scrubsLiveAndByRestart(env *sandboxtest.Env) {
	env.T.Helper()
	live := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Size: 1, Policy: enforce})
	restarted := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 1, Policy: sandbox.Policy{"mode": "enforce", "min-age": "0"}})
	pod := env.Pod(restarted.Machines()[0], "web", func(pod *corev1.Pod) {
		// On one cluster it shares the controller's restricted namespace.
		pod.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{
			RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false),
			Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		}
	})
	run := deploytest.RunController(env)

	deploytest.WaitForScrub(env, live, 0)
	deploytest.WaitForScrub(env, restarted, 1)
	if _, err := env.Target.Clientset.CoreV1().Pods(pod.Namespace).Get(env.T.Context(), pod.Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		env.T.Errorf("the pod was not evicted: %v", err)
	}
	container := deploytest.Deployment(env, env.Namespace, release).Spec.Template.Spec.Containers[0]
	for _, probe := range []*corev1.Probe{container.LivenessProbe, container.ReadinessProbe} {
		get(env, run.ProbeURL+probe.HTTPGet.Path)
	}
}

func get(env *sandboxtest.Env, url string) string {
	env.T.Helper()
	reply, err := http.Get(url)
	env.Must(err)
	body, err := io.ReadAll(reply.Body)
	env.Must(errors.Join(err, reply.Body.Close()))
	if reply.StatusCode != http.StatusOK {
		env.T.Fatalf("%s answers %s", url, reply.Status)
	}
	return string(body)
}

func checkLeastPrivilege(env *sandboxtest.Env, cluster *sandbox.Cluster) {
	env.T.Helper()
	const mcm = "machine.sapcloud.io"
	for _, action := range []authorizationv1.ResourceAttributes{
		{Verb: "delete", Resource: "nodes"},
		{Verb: "delete", Resource: "pods", Namespace: env.Namespace},
		{Verb: "delete", Resource: "machines", Group: mcm, Namespace: env.Namespace},
		{Verb: "patch", Resource: "machineclasses", Group: mcm, Namespace: env.Namespace},
		{Verb: "patch", Resource: "machines", Group: mcm, Namespace: "default"},
		{Verb: "create", Resource: "secrets", Namespace: env.Namespace},
		{Verb: "update", Resource: "secrets", Namespace: env.Namespace},
		{Verb: "patch", Resource: "secrets", Namespace: env.Namespace},
		{Verb: "delete", Resource: "secrets", Namespace: env.Namespace},
		{Verb: "get", Resource: "secrets", Namespace: "kube-system"},
		{Verb: "list", Resource: "secrets"},
		{Verb: "update", Resource: "configmaps", Namespace: env.Namespace, Name: "another"},
		{Verb: "update", Resource: "leases", Group: "coordination.k8s.io", Namespace: env.Namespace, Name: "machine-controller-manager"},
	} {
		if may(env, cluster, action) {
			env.T.Errorf("the controller may %s %s in namespace %q", action.Verb, action.Resource, action.Namespace)
		}
	}
}

func may(env *sandboxtest.Env, cluster *sandbox.Cluster, action authorizationv1.ResourceAttributes) bool {
	env.T.Helper()
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: "system:serviceaccount:" + env.Namespace + ":" + release, ResourceAttributes: &action,
	}}
	env.Must(cluster.Client.Create(env.T.Context(), review))
	return review.Status.Allowed
}

func TestValuesReachTheController(t *testing.T) {
	env := newEnv(t, clusters.Single())
	const replacement = "#!/bin/sh\n# a, b: \"c\" costs $$5 in $(POD_NAME) {{ .x }}\n"
	install(env, deploytest.ValuesFlag(env, "defaults:\n  mode: ' Enforce'\n  replacement: "+strconv.Quote(replacement)+
		"\nmaxConcurrentRestarts: 0\nstartupTaints: [example.com/warm*]\n"))
	live := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Size: 1}).Machines()[0]
	restarted := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 1}).Machines()[0]
	tainted := env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Name: "tainted", Size: 1,
		Taints: []corev1.Taint{{Key: "example.com/warming-up", Effect: corev1.TaintEffectNoSchedule}}}).Machines()[0]
	deploytest.RunController(env)

	env.WaitFor(live, record.Scrubbed, record.Replaced)
	if got := slices.Collect(maps.Values(live.VM().UserData)); len(got) != 1 || string(got[0]) != replacement {
		t.Errorf("the VM has %q, not %q", got, replacement)
	}
	env.WaitFor(tainted, record.Waiting, record.StartupTaint)
	env.WaitFor(restarted, record.Waiting, record.RestartLimit)
}

func TestChartRefusesMistakes(t *testing.T) {
	env := newEnv(t, clusters)
	for set, want := range map[string]string{
		"dryrun=true":                                          "dryrun",
		"dryRun=yes":                                           "dryRun",
		"defaults.mode=enforced":                               "enforced",
		"defaults.restarts=never":                              "restarts",
		"maxConcurrentRestarts=-1":                             "maxConcurrentRestarts",
		"target.kubeconfig=target":                             "kubeconfig",
		"resources.limit.memory=1Gi":                           "limit",
		"uninstall.timeout=30 minutes":                         "timeout",
		"gardener.enabled=true,target.kubeconfigSecret=target": "set either gardener.enabled or target.kubeconfigSecret",
	} {
		result := env.Wait(deploytest.StartHelm(env, env.Control, "template", release, deploytest.Path(env, chart), "--set="+set))
		if result.Code == 0 || !strings.Contains(result.Stderr, want) {
			t.Errorf("--set %s: exit code %d and %q, not a refusal that names %q", set, result.Code, result.Stderr, want)
		}
	}
}
