package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

const header = `| Scenario | Cloud | Machines | Time | CPU | Peak RSS (of it, pages of the binary) | Kubernetes requests (a machine) | Cloud calls (a machine) | Cloud writes | Note |
|---|---|---|---|---|---|---|---|---|---|`

// clockTick is the unit of the times in /proc, on every Linux architecture that Go runs on.
const clockTick = 10 * time.Millisecond

// meter measures a process, and the calls that the proxies and the cloud got, from one moment on.
type meter struct {
	w         *world
	began     time.Time
	cpuBefore time.Duration
	process   *sandbox.Process
	// peakKiB includes fileKiB, which all copies of the binary on a host share.
	peakKiB, fileKiB int
	// privateKiB is what the process holds now, apart from those pages.
	privateKiB int
	countLease bool
	// took is the time to report, where it is not the time until the row is made.
	took time.Duration
}

func (w *world) meter() *meter { return &meter{w: w, began: time.Now()} }

// follow measures a process from now on.
func (m *meter) follow(process *sandbox.Process) {
	m.process = process
	m.cpuBefore = m.cpu()
}

// sample notes the peak RSS. The figure in the exit status is no use, as it counts the parent's memory at the fork.
func (m *meter) sample() {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", m.process.Pid())) // fails once the process has ended
	for name, figure := range map[string]*int{"VmHWM:": &m.peakKiB, "RssFile:": &m.fileKiB, "RssAnon:": &m.privateKiB} {
		if _, rest, found := strings.Cut(string(status), name); found {
			*figure, _ = strconv.Atoi(strings.Fields(rest)[0])
		}
	}
}

// sampleUntil samples until the process has ended or done says so.
func (m *meter) sampleUntil(ctx context.Context, done func() bool) error {
	for !m.process.Exited() && !done() {
		if m.sample(); !cloud.Sleep(ctx, 2*time.Millisecond) {
			return ctx.Err()
		}
	}
	return nil
}

func (m *meter) cpu() (total time.Duration) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", m.process.Pid()))
	if err != nil {
		state, _ := m.process.Wait(context.Background()) // it has ended, and this context does not
		return state.UserTime() + state.SystemTime()
	}
	afterName := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	for _, field := range afterName[11:13] { // utime and stime
		ticks, _ := strconv.Atoi(field)
		total += time.Duration(ticks) * clockTick
	}
	return total
}

func (m *meter) since(calls ...[]sim.Call) []sim.Call {
	return slices.DeleteFunc(slices.Concat(calls...), func(call sim.Call) bool { return call.At.Before(m.began) })
}

// requests leaves out leader election unless countLease is set, since that depends on time and not on machines.
func (m *meter) requests() []sim.Call {
	return slices.DeleteFunc(m.since(m.w.env.ControlProxy.Gate().Calls(), m.w.env.TargetProxy.Gate().Calls()),
		func(call sim.Call) bool {
			return !m.countLease && strings.HasSuffix(call.Op, " leases") && !strings.HasPrefix(call.Target, "gardener-node-agent")
		})
}

func (m *meter) cloudCalls() []sim.Call { return m.since(m.w.pool.Cloud.Gate().Calls()) }

// waitForQuiet returns the time of the last request, once none has come for a while or the process has ended.
func (m *meter) waitForQuiet(ctx context.Context, quiet time.Duration) (last time.Time, err error) {
	for last = m.began; ; {
		for _, call := range slices.Concat(m.requests(), m.cloudCalls()) {
			if call.At.After(last) && !strings.HasPrefix(call.Op, "watch ") {
				last = call.At
			}
		}
		if err != nil || m.process.Exited() || time.Since(last) >= quiet {
			return last, err
		}
		err = m.sampleUntil(ctx, func() bool { return time.Since(last) >= quiet })
	}
}

func countWrites(calls []sim.Call) int {
	return len(slices.DeleteFunc(calls, func(call sim.Call) bool { return !call.Write }))
}

// print prints a row of the table. The counts are divided among that many machines.
func (m *meter) print(scenario string, machines int, note string) {
	if m.sample(); m.took == 0 {
		m.took = time.Since(m.began)
	}
	share := func(calls []sim.Call) string {
		return fmt.Sprintf("%d (%.2f)", len(calls), float64(len(calls))/float64(machines))
	}
	fmt.Printf("| %s | %s | %d | %.2f s | %.2f s | %.0f MiB (%.0f) | %s | %s | %d | %s |\n",
		scenario, m.w.pool.Cloud.Provider(), m.w.pool.Size, m.took.Seconds(), (m.cpu() - m.cpuBefore).Seconds(), float64(m.peakKiB)/1024, float64(m.fileKiB)/1024,
		share(m.requests()), share(m.cloudCalls()), countWrites(m.cloudCalls()), note)
}

// spread gives the median, the 99th percentile and the largest of the durations.
func spread(durations []time.Duration) string {
	slices.Sort(durations)
	rank := func(percent int) time.Duration {
		return durations[(len(durations)*percent+99)/100-1].Round(100 * time.Microsecond)
	}
	return fmt.Sprintf("p50 %s, p99 %s, max %s of %d", rank(50), rank(99), rank(100), len(durations))
}
