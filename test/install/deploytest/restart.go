package deploytest

import (
	"bytes"
	"fmt"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

// Ledger reads the Env's ledger.
func Ledger(env *sandboxtest.Env) *ledger.Ledger {
	env.T.Helper()
	book, err := ledger.Store{Client: env.Control.Client, Namespace: env.Namespace}.Get(env.T.Context())
	env.Must(err)
	return book
}

// SetCapacity decides whether AWS can start the pool's VMs. Without capacity, a restart stays at a stopped VM.
func SetCapacity(env *sandboxtest.Env, pool *sandbox.Pool, available bool) {
	refusals := -1
	if available {
		refusals = 0
	}
	for _, m := range pool.Machines() {
		env.AWS.Set(m.Name, func(s *awssim.Settings) { s.NoCapacity = refusals })
	}
}

// WaitForStoppedVM returns the pool's machine that the controller has stopped and tries to start.
func WaitForStoppedVM(env *sandboxtest.Env, pool *sandbox.Pool) (stopped *sandbox.Machine) {
	env.T.Helper()
	env.Eventually(func() error {
		for _, stopped = range pool.Machines() {
			if env.Record(stopped).Reason == record.Start && stopped.VM().Power == cloud.Stopped {
				return nil
			}
		}
		return fmt.Errorf("no VM of pool %s is stopped; the last is %+v", pool.Name, env.Record(stopped).Outcome)
	})
	return stopped
}

// CheckInService fails unless the VM runs and its Node takes pods.
func CheckInService(env *sandboxtest.Env, m *sandbox.Machine) {
	env.T.Helper()
	if node := env.Node(m); m.VM().Power != cloud.Running || node.Spec.Unschedulable || len(node.Spec.Taints) > 0 {
		env.T.Errorf("%s is stranded: its VM is %s, and its Node has %+v", m.Name, m.VM().Power, node.Spec)
	}
}

// WaitForScrub waits until each machine is recorded as scrubbed, and checks that against its VM.
func WaitForScrub(env *sandboxtest.Env, pool *sandbox.Pool, stops int) {
	env.T.Helper()
	env.WaitForAll(pool, record.Scrubbed, "")
	for _, m := range pool.Machines() {
		CheckInService(env, m)
		vm := m.VM()
		if vm.Stops != stops {
			env.T.Errorf("%s was stopped %d times, not %d", m.Name, vm.Stops, stops)
		}
		for slot, value := range vm.UserData {
			if bytes.Equal(value, m.UserData) {
				env.T.Errorf("%s still has its userdata in %s", m.Name, slot)
			}
		}
	}
}
