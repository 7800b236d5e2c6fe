package e2e

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

func TestAShootsOwnerIsToldOnTheNode(t *testing.T) {
	env := newEnv(t)
	pool := func(name string, policy sandbox.Policy) *sandbox.Machine {
		return env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Name: name, Size: 1, Policy: policy}).Machines()[0]
	}
	reasons := map[*sandbox.Machine][]string{
		awsMachine(env):       {"Blanked", "Drain"},
		pool("live", enforce): {"Blanked"},
		pool("dry", sandbox.Policy{"mode": "dry-run"}):  {"Live"},
		pool("typo", sandbox.Policy{"mode": "enfroce"}): {"InvalidPolicy"},
		azureMachines(env, 1, enforce)[0]:               {"CustomDataImmutable"},
	}
	run := env.Run()
	for m, want := range reasons {
		env.Eventually(func() error {
			var events corev1.EventList
			// These are the fields that kubectl describe node asks for.
			fields := client.MatchingFields{"involvedObject.kind": "Node", "involvedObject.uid": m.NodeName, "source": "userdata-scrubber"}
			env.Must(env.Target.Client.List(t.Context(), &events, client.InNamespace(metav1.NamespaceDefault), fields))
			var got []string
			for _, event := range events.Items {
				got = append(got, event.Reason)
			}
			if slices.Sort(got); !slices.Equal(got, want) {
				return fmt.Errorf("the Node of %s has the Events %v, want %v", m.Name, got, want)
			}
			return nil
		})
	}
	waitForPage(env, run.MetricsURL, "userdata_scrubber_restart_duration_seconds_count 1")
}
