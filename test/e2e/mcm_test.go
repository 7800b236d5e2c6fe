package e2e

import (
	"bytes"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

func TestMachinesBornThroughMCM(t *testing.T) {
	env := newEnvWith(t, sandbox.Options{MCM: true})
	env.Run()
	starting := sandbox.Behavior{Hold: []sandbox.Step{sandbox.StartComponents}}
	var pools []*sandbox.Pool
	for _, cloud := range env.Clouds() {
		pools = append(pools, env.Pool(sandbox.PoolSpec{Cloud: cloud, Size: 1, Policy: enforce, Behavior: starting}))
	}

	for _, pool := range pools {
		env.Must(pool.WaitCreated(t.Context()))
		pool.Expose()
		m := pool.Machines()[0]
		env.WaitFor(m, record.Waiting, record.MachineNotRunning)
		expectUntouched(env, m)
	}
	for _, pool := range pools {
		pool.Behave(sandbox.Behavior{})
	}
	expectBlanked(env, env.Machines()...)

	// The simulated node joins only if its userdata holds its own bootstrap token.
	gcp := pools[0]
	env.Must(gcp.Scale(t.Context(), 2))
	env.Must(gcp.WaitRunning(t.Context()))
	late := gcp.Machines()[1]
	if !bytes.Contains(late.UserData, []byte(sandbox.UserDataMarker)) {
		t.Error("a new machine of a scrubbed pool did not get the provisioning script")
	}
	expectBlanked(env, late)

	for _, pool := range pools {
		env.Must(pool.WaitRunning(t.Context()))
	}
	if got := len(env.Machines()); got != 4 {
		t.Errorf("MCM made %d machines, want 4 and no replacement", got)
	}
}
