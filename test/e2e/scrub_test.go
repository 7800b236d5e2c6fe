package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/gcpsim"
)

func TestEachCloudIsBlanked(t *testing.T) {
	env := newEnv(t)
	machines := poolOnEachCloud(env, 2, enforce)
	env.Run()

	expectBlanked(env, machines...)
	for _, m := range machines {
		object := env.Object(m)
		if got := object.Labels[record.StateLabel]; got != string(record.Scrubbed) {
			t.Errorf("%s has the state label %q", m.Name, got)
		}
		if got := env.Record(m).Instance; got != object.Spec.ProviderID {
			t.Errorf("the record of %s names instance %q, want %q", m.Name, got, object.Spec.ProviderID)
		}
		if object.Generation != 1 || len(object.Finalizers) > 0 {
			t.Errorf("the spec or the finalizers of %s were changed", m.Name)
		}
		wantStops := 0
		if m.Pool.Cloud == env.AWS {
			wantStops = 1
		}
		if vm := m.VM(); vm.Power != cloud.Running || vm.Stops != wantStops {
			t.Errorf("%s is %s after %d stops, want running after %d", m.Name, vm.Power, vm.Stops, wantStops)
		}
		waitForEvent(env, m, string(record.Blanked))

		var secret corev1.Secret
		env.Must(env.Control.Client.Get(t.Context(), client.ObjectKey{Namespace: env.Namespace, Name: m.Pool.UserDataSecret}, &secret))
		if !bytes.Equal(secret.Data["userData"], m.Pool.UserData) {
			t.Errorf("the class's Secret of pool %s was changed", m.Pool.Name)
		}
	}
}

func TestEachCloudIsReplacedAndFollowsAChangedReplacement(t *testing.T) {
	env := newEnv(t)
	machines := poolOnEachCloud(env, 1, enforce)
	for round, replacement := range []string{"#!/bin/sh\r\necho 'Grüße' <&> \"$HOME\" \n", "#!/bin/sh\necho second\n"} {
		for _, m := range machines {
			env.Must(m.Pool.SetPolicy(t.Context(), sandbox.Policy{"replacement": replacement}))
		}
		if round == 0 {
			env.Run()
		}
		for _, m := range machines {
			env.Eventually(func() error {
				if got := string(shownUserData(m)); got != replacement {
					return fmt.Errorf("%s holds %.40q, want %q", m.Name, got, replacement)
				}
				return nil
			})
			env.WaitFor(m, record.Scrubbed, record.Replaced)
		}
	}
}

func TestScrubbedGCPNodeRunsNothingAtBoot(t *testing.T) {
	env := newEnv(t)
	m := gcpMachine(env, "web")
	env.GCP.SetProjectScript(gcpsim.DefaultProject, []byte("echo the project's own"))
	env.GCP.SetUserData(m.Name, "ssh-keys", []byte("someone: key"))
	env.GCP.Reboot(m.Name)
	if !bytes.Equal(m.VM().RanAtBoot, m.UserData) {
		t.Fatal("before the scrub, a reboot should run the provisioning script")
	}
	want := env.GCP.Metadata(m.Name)

	env.Run()
	expectBlanked(env, m)
	env.GCP.Reboot(m.Name)

	got := env.GCP.Metadata(m.Name)
	blank := got[string(gcpsim.StartupScript)]
	if ran := string(m.VM().RanAtBoot); ran != blank || blank == "" {
		t.Errorf("the reboot ran %q, want the comment-only script", ran)
	}
	if want[string(gcpsim.StartupScript)] = blank; !maps.Equal(got, want) {
		t.Errorf("the other metadata changed: got %v, want %v", got, want)
	}
}

func TestMachinesThatNeedNoWriteOrAllowNone(t *testing.T) {
	env := newEnv(t)
	stock := env.Pool(sandbox.PoolSpec{Cloud: env.Azure, Size: 1, Policy: enforce}).Machines()[0]
	clean := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 1, Policy: enforce}).Machines()[0]
	env.AWS.SetUserData(clean.Name, "", nil)
	env.Run()

	env.WaitFor(stock, record.Skipped, record.CustomDataImmutable)
	env.WaitFor(clean, record.Scrubbed, record.AlreadyClean)
	expectNoCalls(env, "write on Azure", sandboxtest.Writes(env.Azure.Gate()))
	expectNoCalls(env, "write on AWS", sandboxtest.Writes(env.AWS.Gate()))
}

func TestVMOfAnotherClusterIsRefused(t *testing.T) {
	env := newEnv(t)
	machines := poolOnEachCloud(env, 1, enforce)
	for _, m := range machines {
		// Only the tags differ, so that the VM is found: on Azure the resource group has the cluster's name too.
		spec := strings.NewReplacer("cluster-"+env.Namespace, "cluster-other", "cluster/"+env.Namespace, "cluster/other").Replace(string(m.Pool.ProviderSpec))
		updateClass(env, m.Pool, func(class *machineClass) { class.ProviderSpec.Raw = []byte(spec) })
	}
	env.Run()

	for _, m := range machines {
		env.WaitFor(m, record.Failed, record.IdentityMismatch)
	}
	expectUntouched(env, machines...)
}

func TestOneClusterIsBothControlAndTarget(t *testing.T) {
	t.Parallel()
	env := sandboxtest.New(t, clusters.Single(), sandbox.Options{})
	machines := poolOnEachCloud(env, 1, enforce)
	env.Launch(sandbox.Command{
		Args:           append([]string{"run", "--namespace=" + env.Namespace}, sandboxtest.FastFlags...),
		Env:            []string{"KUBECONFIG=" + env.ControlProxy.Kubeconfig},
		NoClusterFlags: true,
	})
	expectBlanked(env, machines...)
}
