package e2e

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/gcpsim"
)

func TestGCPWriteIsRetriedUntilItIsReadBack(t *testing.T) {
	env := newEnv(t)
	cases := []struct {
		pool  string
		fault func(*gcpsim.Settings)
		rival bool
	}{
		{"conflict", func(s *gcpsim.Settings) { s.Races = 2 }, true},
		{"late-conflict", func(s *gcpsim.Settings) { s.Races, s.LateConflicts = 2, true }, true},
		{"not-ready", func(s *gcpsim.Settings) { s.NotReady = 1 }, false},
		{"no-effect", func(s *gcpsim.Settings) { s.IgnoreWrites = 1 }, false},
	}
	var machines []*sandbox.Machine
	for i, c := range cases {
		machines = append(machines, gcpMachine(env, c.pool))
		env.GCP.Set(machines[i].Name, c.fault)
	}
	lost := gcpMachine(env, "lost-reply")
	var dropped atomic.Bool
	env.GCP.Gate().Intercept(func(call sim.Call) sim.Fault {
		return sim.Fault{DropReply: call.Write && call.Target == lost.Name && !dropped.Swap(true)}
	})
	env.Run()

	for i, c := range cases {
		expectBlanked(env, machines[i])
		if _, kept := env.GCP.Metadata(machines[i].Name)[gcpsim.RivalKey]; kept != c.rival {
			t.Errorf("%s: the key of the writer that won the race was lost", c.pool)
		}
	}
	env.WaitFor(lost, record.Scrubbed, "")
	if strings.Contains(string(shownUserData(lost)), sandbox.UserDataMarker) {
		t.Error("the machine whose reply was lost is recorded as scrubbed, but is not")
	}
}

func TestGCPFailureInsideAFinishedOperationIsNoScrub(t *testing.T) {
	env := newEnv(t)
	denied, broken, ignored := gcpMachine(env, "denied"), gcpMachine(env, "broken"), gcpMachine(env, "ignored")
	env.GCP.Set(denied.Name, func(s *gcpsim.Settings) { s.ServiceAccount = true })
	env.GCP.Set(broken.Name, func(s *gcpsim.Settings) { s.ServiceAccount, s.OperationError = false, "INTERNAL_ERROR" })
	env.GCP.Set(ignored.Name, func(s *gcpsim.Settings) { s.ServiceAccount, s.IgnoreWrites = false, 1000 })
	env.GCP.Deny(gcpsim.ActAs)
	env.Run()

	if r := env.WaitFor(denied, record.Failed, record.Forbidden); !strings.Contains(r.Message, gcpsim.ActAs) {
		t.Errorf("the message does not name %s: %s", gcpsim.ActAs, r.Message)
	}
	env.WaitFor(ignored, record.Failed, record.NotConfirmed)
	waitForCall(env, env.GCP.Gate(), "zoneOperations.wait", broken.Name)
	env.Consistently(quietTime, func() error {
		if r := env.Record(broken); r.State == record.Scrubbed {
			return fmt.Errorf("a failed operation was recorded as %s", r.Reason)
		}
		return nil
	})
}

func TestThrottlingIsNoFailureAndIsWaitedOut(t *testing.T) {
	env := newEnv(t)
	machines := poolOnEachCloud(env, 1, enforce)
	for _, cloud := range env.Clouds() {
		var throttledAt atomic.Pointer[time.Time]
		var retried atomic.Bool
		cloud.Gate().Intercept(func(call sim.Call) sim.Fault {
			switch at := throttledAt.Load(); {
			case call.Auth:
			case at == nil:
				throttledAt.Store(&call.At)
				return sim.Fault{Fail: sim.Throttle}
			case !retried.Swap(true) && call.At.Sub(*at) < 500*time.Millisecond:
				t.Errorf("%s was called again %s after it throttled", cloud.Provider(), call.At.Sub(*at))
			}
			return sim.Fault{}
		})
	}
	env.Run()

	env.Eventually(func() (err error) {
		for _, m := range machines {
			switch r := env.Record(m); r.State {
			case record.Failed:
				t.Fatalf("throttling made %s fail: %s", m.Name, r.Message)
			case record.Scrubbed:
			default:
				err = fmt.Errorf("%s is %s/%s", m.Name, r.State, r.Reason)
			}
		}
		return err
	})
	expectBlanked(env, machines...)
}
