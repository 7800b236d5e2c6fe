package restarts

import (
	"strings"
	"sync"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

func cutOff(proxy *sandbox.Proxy) (restore func()) {
	proxy.SetAway(true)
	return func() { proxy.SetAway(false) }
}

// silenced leaves every request unanswered, which is worse than a refusal.
func silenced(proxy *sandbox.Proxy) (restore func()) {
	back := make(chan struct{})
	remove := proxy.Gate().Intercept(func(sim.Call) sim.Fault {
		<-back
		return sim.Fault{DropRequest: true}
	})
	return sync.OnceFunc(func() {
		remove()
		close(back)
	})
}

func TestStoppedVMIsStartedWhileAnAPIServerIsAway(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name  string
		flags []string
		// away begins the outage, with the process that ran so far.
		away func(*bench, *sandbox.Scrubber) (restore func())
	}{
		{name: "control", away: func(b *bench, _ *sandbox.Scrubber) func() { return cutOff(b.ControlProxy) }},
		{name: "target, and the process is new", away: func(b *bench, run *sandbox.Scrubber) func() {
			restore := cutOff(b.TargetProxy)
			run.Kill()
			b.start()
			return restore
		}},
		{name: "both hang", away: func(b *bench, _ *sandbox.Scrubber) func() {
			control, target := silenced(b.ControlProxy), silenced(b.TargetProxy)
			return func() { control(); target() }
		}},
		{name: "control, and the lease is lost", flags: []string{"--leader-elect", "--leader-elect-lease-duration=12s"}, away: func(b *bench, run *sandbox.Scrubber) func() {
			restore := cutOff(b.ControlProxy)
			(&trial{Env: b.Env, m: b.spare}).until("the lease is lost", func() bool { return strings.Contains(run.Stderr(), "Starting a stopped VM before exiting") })
			return func() {
				b.Wait(run)
				restore()
				b.start()
			}
		}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			b := newBench(t)
			run := b.start(tc.flags...)
			all := b.holdAt(append([]stage{atDrain}, stagesWhileDown...)...)
			restore := sync.OnceFunc(tc.away(b, run))
			defer restore()
			for _, h := range all {
				h.release()
			}
			for _, h := range all[1:] {
				h.Eventually(func() error { return h.vmIs(endedWell) })
			}
			// Neither can a stop be recorded, nor the node be checked.
			b.Must(all[0].vmIs(ending{}))
			restore()
			for _, h := range all {
				h.expect(endedWell)
			}
		})
	}
}
