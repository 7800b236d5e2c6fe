package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/azuresim"
)

var azureWipe = sandbox.Policy{"mode": "enforce", "guest-copies": "wipe"}

func azureMachines(env *sandboxtest.Env, size int, policy sandbox.Policy) []*sandbox.Machine {
	env.T.Helper()
	return env.Pool(sandbox.PoolSpec{Cloud: env.Azure, Size: size, Policy: policy}).Machines()
}

func azureCopies(env *sandboxtest.Env, m *sandbox.Machine) []string {
	return env.Azure.GuestCopies(m.Name, []byte(sandbox.UserDataMarker))
}

func azureCommands(env *sandboxtest.Env) []sim.Call {
	return sandboxtest.Calls(env.Azure.Gate(), func(call sim.Call) bool { return call.Op == azuresim.OpRunCommand })
}

func azureExpect(env *sandboxtest.Env, m *sandbox.Machine, state record.State, reason record.Reason, text string) {
	env.T.Helper()
	if r := env.WaitFor(m, state, reason); !strings.Contains(r.Message, text) {
		env.T.Errorf("the message of %s/%s lacks %q: %s", state, reason, text, r.Message)
	}
}

func azureExpectWiped(env *sandboxtest.Env, m *sandbox.Machine) {
	env.T.Helper()
	azureExpect(env, m, record.Scrubbed, record.GuestCopiesWiped, "Azure still stores the original")
	if found := azureCopies(env, m); len(found) > 0 {
		env.T.Errorf("%s is recorded as wiped, but has copies in %q", m.Name, found)
	}
}

func TestAzureChangesNothingUnlessUserDataHoldsThePayload(t *testing.T) {
	env := newEnv(t)
	machines := azureMachines(env, 2, sandbox.Policy{"mode": "enforce", "replacement": "#!/bin/sh\n"})
	stock, foreign := machines[0], machines[1]
	env.Azure.SetUserData(foreign.Name, azuresim.Slot, []byte(`{"team":"theirs"}`))
	env.Run()

	azureExpect(env, stock, record.Skipped, record.CustomDataImmutable, "guest-copies: wipe")
	azureExpect(env, foreign, record.Skipped, record.ForeignUserData, "someone else's")
	expectNoCalls(env, "write on Azure", sandboxtest.Writes(env.Azure.Gate()))
}

func TestAzureWipesEachGuestOnceAndWithoutARestart(t *testing.T) {
	env := newEnvWith(t, sandbox.Options{Azure: azuresim.Options{RateLimits: true}})
	machines := azureMachines(env, 3, azureWipe)
	stock, exposed, foreign := machines[0], machines[1], machines[2]
	env.Azure.SetUserData(exposed.Name, azuresim.Slot, exposed.UserData)
	env.Azure.SetUserData(foreign.Name, azuresim.Slot, []byte("theirs"))
	bootID := stock.VM().BootID
	if len(azureCopies(env, stock)) == 0 {
		t.Fatal("the guest has no copies to begin with")
	}
	first := env.Run()

	for _, m := range machines {
		azureExpectWiped(env, m)
	}
	if len(shownUserData(exposed)) > 0 || string(shownUserData(foreign)) != "theirs" {
		t.Errorf("userData is %.20q where it held the payload, and %q where it did not", shownUserData(exposed), shownUserData(foreign))
	}
	if stock.VM().BootID != bootID {
		t.Error("the VM was restarted")
	}

	first.Kill()
	env.Run()
	env.WaitFor(gcpMachine(env, "later"), record.Scrubbed, "")
	if n := len(azureCommands(env)); n != len(machines) {
		t.Errorf("%d commands were run on %d machines", n, len(machines))
	}
}

func TestAzureRunsNoCommandWithoutAGuestAgent(t *testing.T) {
	env := newEnv(t)
	machines := azureMachines(env, 2, azureWipe)
	for i, agent := range []azuresim.Agent{azuresim.AgentAbsent, azuresim.AgentSilent} {
		env.Azure.Change(machines[i].Name, func(s *azuresim.Settings) { s.Agent = agent })
	}
	env.Run()

	for _, m := range machines {
		env.WaitFor(m, record.Skipped, record.NoGuestAgent)
	}
	expectNoCalls(env, "write on Azure", sandboxtest.Writes(env.Azure.Gate()))
}

func TestAzureNamesTheMissingPermissionAndGoesOnOnceItIsGranted(t *testing.T) {
	env := newEnv(t)
	m := azureMachines(env, 1, azureWipe)[0]
	grant := env.Azure.Deny(azuresim.ActionRunCommand)
	env.Run()

	azureExpect(env, m, record.Failed, record.Forbidden, azuresim.ActionRunCommand)
	grant()
	azureExpectWiped(env, m)
}

func TestAzureScriptThatFailsIsNeverScrubbed(t *testing.T) {
	env := newEnv(t)
	m := azureMachines(env, 1, azureWipe)[0]
	// With a folder in the place of its temporary file, the script cannot redact, even as root.
	obstacle := filepath.Join(env.Azure.GuestRoot(m.Name), "var/lib/waagent/ovf-env.xml.new")
	env.Must(os.Mkdir(obstacle, 0o700))
	env.Run()

	azureExpect(env, m, record.Failed, record.CloudRefused, "wipe script")
	env.Eventually(func() error {
		if r := env.Record(m); r.State == record.Scrubbed {
			t.Fatalf("recorded as scrubbed: %s", r.Message)
		}
		if len(azureCommands(env)) < 2 {
			return fmt.Errorf("the wipe of %s was not tried again", m.Name)
		}
		return nil
	})
	env.Must(os.Remove(obstacle))
	azureExpectWiped(env, m)
}

func TestAzureDryRunRunsNothing(t *testing.T) {
	env := newEnv(t)
	m := azureMachines(env, 1, azureWipe)[0]
	env.Run("--dry-run")

	env.WaitFor(m, record.WouldScrub, record.Live)
	expectNoCalls(env, "write on Azure", sandboxtest.Writes(env.Azure.Gate()))
}

func TestAzureLongCommandsHoldUpNoOtherMachine(t *testing.T) {
	env := newEnv(t)
	// More than there are workers for an account.
	slow := azureMachines(env, cloud.Parallelism+2, azureWipe)
	var releases []func()
	for _, m := range slow {
		releases = append(releases, env.Azure.HoldCommands(m.Name))
	}
	env.Run()
	for _, m := range slow {
		waitForCall(env, env.Azure.Gate(), azuresim.OpRunCommand, m.Name)
	}

	azureExpectWiped(env, env.Pool(sandbox.PoolSpec{Cloud: env.Azure, Name: "quick", Size: 1, Policy: azureWipe}).Machines()[0])
	for _, m := range slow {
		if env.Record(m).State == record.Scrubbed {
			t.Errorf("%s is recorded as scrubbed while its command runs", m.Name)
		}
	}
	releases[0]()
	azureExpectWiped(env, slow[0])
}

func TestAzureWipeOutlivesTheProcessThatBeganIt(t *testing.T) {
	env := newEnv(t)
	m := azureMachines(env, 1, azureWipe)[0]
	release := env.Azure.HoldCommands(m.Name)
	first := env.Run()
	waitForCall(env, env.Azure.Gate(), azuresim.OpPoll, m.Name)
	first.Kill()

	env.Run()
	azureExpect(env, m, record.Waiting, record.CloudUnavailable, "under way")
	if n := len(azureCommands(env)); n != 1 {
		t.Errorf("%d commands were sent while the first was running", n)
	}
	release()
	azureExpectWiped(env, m)
}
