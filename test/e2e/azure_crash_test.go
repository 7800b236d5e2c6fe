package e2e

import (
	"sync"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/azuresim"
)

func TestAzureWriteOutlivesTheProcessThatSentIt(t *testing.T) {
	env := newEnv(t)
	m := azureMachines(env, 1, sandbox.Policy{})[0]
	env.Azure.SetUserData(m.Name, azuresim.Slot, m.UserData)
	first := env.Run()
	kill := sync.OnceFunc(first.Kill)
	remove := env.Azure.Gate().Intercept(func(call sim.Call) sim.Fault {
		if !call.Write {
			return sim.Fault{}
		}
		return sim.Fault{After: kill, DropReply: true}
	})
	env.Must(m.Pool.SetPolicy(t.Context(), enforce))
	env.Wait(first)
	remove()

	env.Run()
	expectBlanked(env, m)
	if r := env.Record(m); r.Writing != nil || r.State != record.Scrubbed {
		t.Errorf("the record is %+v", r)
	}
}
