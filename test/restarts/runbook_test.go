package restarts

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

var runbookBlocks = regexp.MustCompile("(?s)```sh\n(.*?)```")

// startRunbook runs the manual's commands as they stand, with an aws that only prints its arguments.
func startRunbook(env *sandboxtest.Env, m *sandbox.Machine) *sandbox.Process {
	env.T.Helper()
	page, err := os.ReadFile("../../docs/restarts.md")
	env.Must(err)
	_, runbook, _ := strings.Cut(string(page), "\n## Runbook")
	runbook, _, _ = strings.Cut(runbook, "\n## ")
	script := "aws() { echo aws \"$@\"; }\n"
	for _, block := range runbookBlocks.FindAllStringSubmatch(runbook, -1) {
		script += block[1]
	}
	kubectl, err := sandbox.Tool("kubectl")
	env.Must(err)
	cmd := exec.Command("sh", "-euc", script)
	cmd.Env = []string{
		"PATH=" + filepath.Dir(kubectl) + ":" + os.Getenv("PATH"), "NAMESPACE=" + env.Namespace, "MACHINE=" + m.Name,
		"CONTROL_KUBECONFIG=" + env.Control.Kubeconfig, "TARGET_KUBECONFIG=" + env.Target.Kubeconfig,
	}
	process, err := env.StartProcess(cmd)
	env.Must(err)
	return process
}

func TestRunbookEndsARestartWithoutTheBinary(t *testing.T) {
	t.Parallel()
	for _, earlier := range []string{"", "false"} {
		t.Run("scale-down-disabled="+earlier, func(t *testing.T) {
			env, ctx := newEnv(t), t.Context()
			m := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 2}).Machines()[0]
			if earlier != "" {
				env.Must(m.UpdateNode(ctx, func(node *corev1.Node) {
					metav1.SetMetaDataAnnotation(&node.ObjectMeta, record.ScaleDownDisabled, earlier)
					metav1.SetMetaDataLabel(&node.ObjectMeta, corev1.LabelNodeExcludeBalancers, earlier)
				}))
			}
			// A controller that cannot tell whether there are load balancers takes the node out of them.
			env.TargetProxy.Gate().Intercept(func(call sim.Call) (fault sim.Fault) {
				if call.Op == "list services" {
					fault.Fail = sim.Deny
				}
				return fault
			})
			const shortDelay = "--balancer-delay=1ms"
			before, run := env.Node(m), env.Run(shortDelay)
			// The write is refused, which halts the pool, and the process dies before it has started the VM.
			env.AWS.Set(m.Name, func(s *awssim.Settings) { s.RefuseModify = 1 })
			remove := env.AWS.Gate().Intercept(func(call sim.Call) sim.Fault {
				if call.Write && call.Op == "StartInstances" {
					return crashMishaps[0].fault(run.Kill)
				}
				return sim.Fault{}
			})
			optIn(env, m)
			env.Wait(run)
			remove()
			if l := readLedger(env); m.VM().Power != cloud.Stopped || len(l.Halts) != 1 || env.Node(m).Labels[corev1.LabelNodeExcludeBalancers] != "true" {
				t.Fatalf("the VM is %s, and the ledger is %+v", m.VM().Power, l)
			}

			runbook := startRunbook(env, m)
			start := fmt.Sprintf("aws ec2 start-instances --region %s --instance-ids %s\n", awssim.Region, filepath.Base(m.VM().MachineProviderID))
			env.Eventually(func() error {
				if !strings.Contains(runbook.Stdout(), start) {
					return errors.New("the runbook has not run " + start)
				}
				return nil
			})
			env.AWS.PowerOn(m.Name)
			if result := env.Wait(&sandbox.Scrubber{Process: runbook}); result.Code != 0 {
				t.Fatalf("the runbook failed: %+v", result)
			}
			env.Must(errors.Join(nodeAsItWas(ctx, m, before), ledgerEmpty(ctx, env)))

			if got := env.Node(m).Labels[corev1.LabelNodeExcludeBalancers]; got != earlier {
				t.Errorf("the balancers' label is %q, and was %q", got, earlier)
			}

			env.Run(shortDelay)
			env.Eventually(func() error { return errors.Join(scrubbedAfter(ctx, m, 2), nodeAsItWas(ctx, m, before)) })
		})
	}
}
