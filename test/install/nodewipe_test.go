package install

import (
	"errors"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/install/deploytest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

// This cluster has no DaemonSet controller, so the wipe stays under way.
func TestUninstallLeavesNoWipeLabel(t *testing.T) {
	env := newEnv(t, clusters.Single())
	m := env.Pool(sandbox.PoolSpec{Cloud: env.Azure, Size: 1, Policy: sandbox.Policy{"mode": "enforce", "guest-copies": "wipe"}}).Machines()[0]
	labelled := func() bool { return env.Node(m).Labels[record.WipeLabel] != "" }
	install(env, "--set=nodeWipe.enabled=true")
	run := deploytest.RunController(env)
	env.Eventually(func() error {
		if !labelled() {
			return errors.New("the Node is not labelled")
		}
		return nil
	})
	for _, action := range []authorizationv1.ResourceAttributes{
		{Verb: "create", Resource: "pods", Namespace: "kube-system"},
		{Verb: "patch", Resource: "daemonsets", Group: "apps", Namespace: "kube-system", Name: "userdata-scrubber-wipe"},
	} {
		if may(env, env.Control, action) {
			t.Errorf("the controller may %s %s", action.Verb, action.Resource)
		}
	}

	helm := deploytest.StartHelm(env, env.Control, "uninstall", release)
	hook := deploytest.StartHook(env, helm, pauseHook)
	env.Wait(hook.Scrubber)
	run.Kill()
	hook.Finish()
	deploytest.Succeed(env, helm)
	if labelled() {
		t.Error("the label outlived the uninstall")
	}
}

func TestTheNodeWipeGoesOnlyToTheTargetCluster(t *testing.T) {
	env := newEnv(t, clusters)
	for set, want := range map[string]bool{
		"dryRun=false": false,
		"nodeWipe.enabled=true,target.rbacOnly=true":           true,
		"nodeWipe.enabled=true,target.kubeconfigSecret=target": false,
		"nodeWipe.enabled=true,gardener.enabled=true":          false,
	} {
		rendered := deploytest.Succeed(env, deploytest.StartHelm(env, env.Control, "template", release, deploytest.Path(env, chart), "--set="+set))
		if got := strings.Contains(rendered, "userdata-scrubber-wipe"); got != want {
			t.Errorf("--set %s renders the node wipe: %t", set, got)
		}
	}
}
