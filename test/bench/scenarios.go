package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

type scenario struct {
	name string
	play func(*world, context.Context) error
}

// scenarios are in the order that needs the fewest resets. The Pods stay, so they come last.
var scenarios = []scenario{
	{"audit", func(w *world, ctx context.Context) error { return w.command(ctx, "audit", "--output=json") }},
	{"explain", func(w *world, ctx context.Context) error { return w.command(ctx, "explain", w.machines[0].Name) }},
	{"dry-run", func(w *world, ctx context.Context) error {
		return w.scrub(ctx, "dry-run", record.WouldScrub, "--dry-run")
	}},
	{"run", func(w *world, ctx context.Context) error { return w.scrub(ctx, "run", record.Scrubbed) }},
	{"steady", (*world).steady},
	{"recheck", (*world).recheck},
	{"latency", (*world).latency},
	{"idle", (*world).idleShoot},
	{"status", (*world).statusOfSeed},
	{"seed", (*world).idleSeed},
	{"wipe", (*world).wipe},
	{"pods", (*world).withPods},
	{"choice", (*world).choice},
}

func scenarioNames() (names []string) {
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return names
}

func (w *world) play(ctx context.Context, s scenario) error {
	ctx, cancel := context.WithTimeout(ctx, w.timeout)
	defer cancel()
	defer func() {
		for _, process := range w.env.Processes() {
			process.Kill()
		}
	}()
	if err := s.play(w, ctx); err != nil {
		return fmt.Errorf("%s: %w", s.name, err)
	}
	return nil
}

// measure starts the binary under a new meter.
func (w *world) measure(args ...string) (*sandbox.Scrubber, *meter, error) {
	if _, err := sandbox.Binary(); err != nil { // so that the build is not measured
		return nil, nil, err
	}
	m := w.meter()
	scrubber, err := w.env.Start(sandbox.Command{Args: slices.Insert(args, 1, "--cloud-qps=0")})
	if err == nil {
		m.process = scrubber.Process
	}
	return scrubber, m, err
}

func (w *world) controller(flags ...string) (*sandbox.Scrubber, *meter, error) {
	restarts := fmt.Sprint("--max-concurrent-restarts=", min(max(1, w.pool.Size/4), 50))
	return w.measure(slices.Concat([]string{"run", "--settle=0", "--leader-elect=false", restarts}, flags, w.flags)...)
}

func (w *world) command(ctx context.Context, args ...string) error {
	if err := w.reset(ctx); err != nil {
		return err
	}
	process, m, err := w.measure(args...)
	if err != nil {
		return err
	}
	if err := m.sampleUntil(ctx, process.Exited); err != nil {
		return err
	}
	if state, err := process.Wait(ctx); err != nil || !state.Success() {
		return fmt.Errorf("%s: %.2000s", state, process.Stderr())
	}
	m.print(args[0], w.pool.Size, "")
	return nil
}

// scrub measures from the controller's start until the last machine has the state.
func (w *world) scrub(ctx context.Context, name string, state record.State, flags ...string) error {
	if err := w.reset(ctx); err != nil {
		return err
	}
	run, m, err := w.controller(flags...)
	if err != nil {
		return err
	}
	defer run.Kill()
	w.state = state
	if err := w.waitForAll(ctx, run, w.pool, state); err != nil {
		return err
	}
	m.took = time.Since(m.began)
	if _, err := m.waitForQuiet(ctx, time.Second); err != nil { // Events trail the records
		return err
	}
	for _, vm := range w.pool.Cloud.List() {
		for _, value := range vm.UserData {
			if state == record.Scrubbed && strings.Contains(string(value), sandbox.UserDataMarker) {
				return fmt.Errorf("%s is recorded as scrubbed, but is not", vm.Name)
			}
		}
	}
	m.print(name, w.pool.Size, w.stoppedToStart(m))
	return nil
}

func (w *world) stoppedToStart(m *meter) string {
	var waits []time.Duration
	for _, call := range m.cloudCalls() {
		if call.Op != "StartInstances" || !call.Write {
			continue
		}
		if stopped, found := w.stopped.LoadAndDelete(call.Target); found {
			waits = append(waits, call.At.Sub(stopped.(time.Time)))
		}
	}
	if len(waits) == 0 {
		return ""
	}
	return "from stopped to the start call: " + spread(waits)
}

// idleController starts a controller on finished machines, and waits until it has nothing more to ask.
func (w *world) idleController(ctx context.Context, flags ...string) (*sandbox.Scrubber, *meter, error) {
	if w.state != record.Scrubbed {
		if err := w.scrub(ctx, "run", record.Scrubbed); err != nil {
			return nil, nil, err
		}
	}
	run, m, err := w.controller(flags...)
	if err != nil {
		return nil, nil, err
	}
	last, err := m.waitForQuiet(ctx, 3*time.Second)
	if m.took = last.Sub(m.began); err == nil && run.Exited() {
		err = fmt.Errorf("the controller has ended; %s", run.Tail(10))
	}
	return run, m, err
}

func (w *world) steady(ctx context.Context) error {
	run, m, err := w.idleController(ctx)
	if err != nil {
		return err
	}
	m.print("steady: new process", w.pool.Size, fmt.Sprint(countWrites(m.requests()), " Kubernetes writes"))

	m = w.meter()
	m.follow(run.Process)
	if err := each(ctx, w.machines, func(ctx context.Context, machine *sandbox.Machine) error { return machine.Heartbeat(ctx) }); err != nil {
		return err
	}
	m.took = time.Since(m.began)
	cloud.Sleep(ctx, 2*time.Second)
	m.print("steady: a heartbeat of each Node", w.pool.Size, fmt.Sprint(countWrites(m.requests()), " Kubernetes writes"))
	return ctx.Err()
}

// latency lets further machines bootstrap one by one. Each time counts from before
// the request that completes the Node, so it includes the API server's share.
func (w *world) latency(ctx context.Context) error {
	const settle, gap = time.Second, 50 * time.Millisecond
	if w.pool.Cloud == w.env.AWS {
		return nil // no live write; the scenario run has the figure for a restart
	}
	late, err := w.env.AddPool(ctx, sandbox.PoolSpec{
		Cloud: w.pool.Cloud, Name: fmt.Sprint("late-", len(w.env.Processes())), Size: w.samples, Images: images,
		Behavior: sandbox.Behavior{Hold: []sandbox.Step{sandbox.ApplyConfig}},
	})
	if err != nil {
		return err
	}
	run, _, err := w.idleController(ctx, fmt.Sprint("--settle=", settle), "--default=mode=enforce")
	if err != nil {
		return err
	}
	m := w.meter()
	m.follow(run.Process)
	settled := map[string]time.Time{}
	for _, machine := range late.Machines() {
		if err := machine.UpdateNode(ctx, func(node *corev1.Node) {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, sandbox.AgentAnnotation, "applied")
			settled[machine.Name] = time.Now().Add(settle)
		}); err != nil {
			return err
		}
		time.Sleep(gap)
	}
	if err := w.waitForAll(ctx, run, late, record.Scrubbed); err != nil {
		return err
	}
	var delays []time.Duration
	for _, call := range m.cloudCalls() {
		if call.Write {
			delays = append(delays, call.At.Sub(settled[call.Target]))
		}
	}
	m.print("latency", w.samples, "from the end of the settle time to the write: "+spread(delays))
	return late.Scale(ctx, 0)
}
