package restarts

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
)

var fixtureTimes = regexp.MustCompile(`("(?:beganAt|stopAt)": ?)"[^"]+"`)

// fixtureFor returns a stored value of format version 1, with this machine's names and a stop of just now.
func fixtureFor(env *sandboxtest.Env, m *sandbox.Machine, bootID, path string) string {
	env.T.Helper()
	data, err := os.ReadFile("../../internal/" + path)
	env.Must(err)
	text := strings.NewReplacer(
		"shoot--dev--demo-web-z1-00003", m.Name,
		"shoot--dev--demo-web-z1-7c9d4", m.Pool.Class,
		"aws:///eu-west-1/i-0a000000000000004", m.VM().MachineProviderID,
		"ip-10-250-0-4.eu-west-1.compute.internal.shoot--dev--demo", m.NodeName,
		"0bab066d-22d4-48cf-8771-e1d1d4c26bc8", bootID,
	).Replace(string(data))
	return fixtureTimes.ReplaceAllString(text, fmt.Sprintf(`$1%q`, time.Now().UTC().Format(time.RFC3339)))
}

func TestARestartOfFormatVersion1IsFinished(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name           string
		record, ledger bool
	}{
		{"from the record and the ledger", true, true},
		{"from the record alone", true, false},
		{"from the ledger alone", false, true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			env, ctx := newEnv(t), t.Context()
			m := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Name: "web", Size: 1, Policy: enforce}).Machines()[0]
			before, bootID := env.Node(m), m.VM().BootID
			metav1.SetMetaDataAnnotation(&before.ObjectMeta, record.ScaleDownDisabled, "false")
			env.Must(m.UpdateNode(ctx, func(node *corev1.Node) {
				node.Spec.Unschedulable = true
				node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: "status-taint.cluster-autoscaler.kubernetes.io/userdata-scrubber", Effect: "NoSchedule"})
				node.Annotations["cluster-autoscaler.kubernetes.io/scale-down-disabled"] = "true"
				node.Annotations["userdata.machine.sapcloud.io/restarting"] = fixtureFor(env, m, bootID, "record/testdata/v1/marks.json")
			}))
			if tc.record {
				env.Must(m.Update(ctx, func(object *machinev1.Machine) {
					object.Labels["userdata.machine.sapcloud.io/state"] = "Restarting"
					object.Annotations["userdata.machine.sapcloud.io/record"] = fixtureFor(env, m, bootID, "record/testdata/v1/restarting.json")
				}))
			}
			if tc.ledger {
				env.Must(env.Control.Client.Create(ctx, &corev1.ConfigMap{
					ObjectMeta: env.Named("userdata-scrubber"),
					Data:       map[string]string{"ledger": fixtureFor(env, m, bootID, "ledger/testdata/v1/ledger.json")},
				}))
			}
			env.AWS.Stop(m.Name)
			awaitPower(env, m, cloud.Stopped)

			env.Run()
			env.WaitFor(m, record.Scrubbed, record.Blanked)
			if tc.ledger {
				if l := readLedger(env); !l.HoldsSlot("batch") || l.Pauses[ledger.Operator].IsZero() {
					t.Errorf("the other pool's halt or the pause was lost: %+v", l)
				}
				if result := env.Exec("resume", "batch"); result.Code != 0 {
					t.Fatalf("resume: %+v", result)
				}
			}
			expectEndedWell(env, m, before)
		})
	}
}

func awaitPower(env *sandboxtest.Env, m *sandbox.Machine, power cloud.Power) {
	env.T.Helper()
	env.Eventually(func() error {
		if got := m.VM().Power; got != power {
			return fmt.Errorf("the VM of %s is %s, not %s", m.Name, got, power)
		}
		return nil
	})
}
