package e2e

import (
	"testing"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/gcpsim"
)

// succeed runs a command that must exit with 0.
func succeed(env *sandboxtest.Env, args ...string) {
	env.T.Helper()
	result := env.Exec(args...)
	if result.Code != 0 {
		env.T.Fatalf("%v: %+v", args, result)
	}
}

func TestOperatorsPauseStopsLiveChangesAndGardenersDoesNot(t *testing.T) {
	env := newEnv(t)
	sent := gcpMachine(env, "sent")
	env.GCP.Set(sent.Name, func(s *gcpsim.Settings) { s.HoldOperations = true })
	env.Run()
	waitForCall(env, env.GCP.Gate(), "instances.setMetadata", sent.Name)
	succeed(env, "pause", "--by=gardener")
	succeed(env, "pause")
	live, wiped := gcpMachine(env, "live"), azureMachines(env, 1, azureWipe)[0]
	env.WaitFor(live, record.Waiting, record.Paused)
	env.WaitFor(wiped, record.Waiting, record.Paused)

	env.GCP.Set(sent.Name, func(s *gcpsim.Settings) { s.HoldOperations = false })
	expectBlanked(env, sent)
	time.Sleep(quietTime)
	expectNoCalls(env, "call about the paused machine", callsAbout(env.GCP.Gate(), live.Name))
	expectNoCalls(env, "call to Azure", sandboxtest.Calls(env.Azure.Gate(), func(sim.Call) bool { return true }))

	succeed(env, "resume")
	expectBlanked(env, live)
	azureExpectWiped(env, wiped)
}
