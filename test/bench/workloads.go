package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

// workloadsScenario has a shoot and a table of its own, so --sizes and --clouds do not apply.
const workloadsScenario = "workloads"

const (
	shootZones = 3
	// giveUpAfter is how long either side may go without finishing a machine.
	giveUpAfter = 2 * time.Minute
)

// contender restarts every node of its own copy of the shoot, and returns how many it finished.
type contender struct {
	name       string
	restartAll func(context.Context, *sandbox.Env) (done int, err error)
}

// compareWithDrainLoop restarts a lived-in shoot by the controller, and by what a reboot daemon does.
func (o options) compareWithDrainLoop(ctx context.Context) error {
	if _, err := sandbox.Binary(); err != nil { // so that the build is not measured
		return err
	}
	clusters, err := sandbox.StartClusters(ctx, sandbox.ClusterOptions{Single: true, Controllers: true, Scheduler: true})
	if err != nil {
		return err
	}
	defer clusters.Close()
	fmt.Printf("\n%d nodes in %d zones; a VM is down for %s, and the slowest pods take %s to get ready\n\n", shootZones*o.nodesPerZone, shootZones, o.bootTime, o.startTime)
	fmt.Println("| Round | Restarted by | No ready replica: of several | Of one | Evictions | Machines done | Time |\n|--:|---|--:|--:|--:|--:|--:|")
	for round := 1; round <= o.rounds; round++ {
		if err := o.compareOnce(ctx, clusters, round); err != nil {
			return fmt.Errorf("%s: %w", workloadsScenario, err)
		}
	}
	return nil
}

// compareOnce lets the scheduler place the first copy's pods, and gives the second the same placement.
func (o options) compareOnce(ctx context.Context, clusters *sandbox.Clusters, round int) (err error) {
	contenders := []contender{{"userdata-scrubber", o.scrubAll}, {"`kubectl drain` loop", drainLoop}}
	var envs []*sandbox.Env
	defer func() {
		for _, env := range envs {
			err = errors.Join(err, env.Close(), env.Vacate(ctx))
		}
	}()
	for range contenders {
		env, err := clusters.NewEnv(ctx, sandbox.Options{ShutdownTaint: true, AWS: awssim.Options{StopDelay: o.bootTime / 2, StartDelay: o.bootTime / 2}})
		if err != nil {
			return err
		}
		envs = append(envs, env)
		if err := o.moveIn(ctx, env, envs[0]); err != nil {
			return err
		}
	}
	rows := make([]string, len(contenders))
	var group errgroup.Group
	for i, c := range contenders {
		group.Go(func() (err error) {
			rows[i], err = o.contend(ctx, c, envs[i])
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, row := range rows {
		fmt.Printf("| %d %s\n", round, row)
	}
	return nil
}

func (o options) shootWorkloads() []sandbox.Workload {
	return slices.Concat(sandbox.SystemWorkloads(shootZones, o.startTime/4), sandbox.UserWorkloads(shootZones, shootZones*o.nodesPerZone, o.startTime))
}

// moveIn makes the shoot, with each Deployment's pods on the same nodes as in the model, unless it is the model.
func (o options) moveIn(ctx context.Context, env, model *sandbox.Env) error {
	if _, err := env.AddZones(ctx, sandbox.PoolSpec{Cloud: env.AWS, Size: o.nodesPerZone, Policy: sandbox.Policy{"mode": "enforce"}}, shootZones); err != nil {
		return err
	}
	var placed, scheduled []sandbox.Workload
	for _, w := range o.shootWorkloads() {
		if w.Kind != sandbox.Deployment || env == model {
			scheduled = append(scheduled, w)
			continue
		}
		pods, err := model.PodsOf(ctx, w.Name)
		if err != nil {
			return err
		}
		for _, pod := range pods {
			at := slices.IndexFunc(model.Machines(), func(m *sandbox.Machine) bool { return m.NodeName == pod.Spec.NodeName })
			w.On = append(w.On, env.Machines()[at])
		}
		placed = append(placed, w)
	}
	if err := env.Deploy(ctx, placed...); err != nil {
		return err
	}
	return env.Deploy(ctx, scheduled...)
}

func (o options) contend(ctx context.Context, c contender, env *sandbox.Env) (row string, err error) {
	uptime, began := env.WatchUptime(), time.Now()
	done, err := c.restartAll(ctx, env)
	if err != nil {
		return "", fmt.Errorf("%s: %w", c.name, err)
	}
	took := time.Since(began)
	for _, w := range o.shootWorkloads() { // the last outages count in full
		if err := sandbox.Until(ctx, func() error { return env.WorkloadReady(ctx, w) }); err != nil {
			return "", fmt.Errorf("after %s: %w", c.name, err)
		}
	}
	var ofSeveral, ofOne time.Duration
	evictions := 0
	for _, usage := range uptime.Usage() {
		if evictions += usage.Evictions; usage.Wanted() > 1 {
			ofSeveral += usage.Down
		} else {
			ofOne += usage.Down
		}
	}
	return fmt.Sprintf("| %s | %.1f s | %.1f s | %d | %d of %d | %.0f s |", c.name, ofSeveral.Seconds(), ofOne.Seconds(), evictions, done, len(env.Machines()), took.Seconds()), nil
}

func (o options) scrubAll(ctx context.Context, env *sandbox.Env) (done int, err error) {
	run, err := env.Start(sandbox.Command{Args: append([]string{"run", "--settle=0", "--leader-elect=false", "--default=min-age=0"}, o.flags...)})
	if err != nil {
		return 0, err
	}
	for progressed := time.Now(); done < len(env.Machines()) && time.Since(progressed) < giveUpAfter; {
		if !cloud.Sleep(ctx, 250*time.Millisecond) || run.Exited() {
			return done, errors.Join(ctx.Err(), errors.New(run.Tail(10)))
		}
		scrubbed := 0
		for _, m := range env.Machines() {
			r, err := m.Record(ctx)
			if err != nil {
				return done, err
			}
			if r.State == record.Scrubbed {
				scrubbed++
			}
		}
		if scrubbed > done {
			done, progressed = scrubbed, time.Now()
		}
	}
	return done, nil
}

// drainLoop passes over a node whose drain fails, as a reboot daemon does by default.
func drainLoop(ctx context.Context, env *sandbox.Env) (done int, err error) {
	for _, m := range env.Machines() {
		drained := kubectl(ctx, env, "drain", m.NodeName, "--ignore-daemonsets", "--delete-emptydir-data", "--timeout="+giveUpAfter.String())
		if drained == nil {
			if err := reboot(ctx, env, m); err != nil {
				return done, err
			}
			done++
		} else {
			fmt.Fprintln(os.Stderr, "bench:", drained)
		}
		if err := kubectl(ctx, env, "uncordon", m.NodeName); err != nil {
			return done, err
		}
	}
	return done, nil
}

// reboot takes the VM down for as long as the controller does, and returns once its Node is Ready again.
func reboot(ctx context.Context, env *sandbox.Env, m *sandbox.Machine) error {
	env.AWS.Stop(m.Name)
	if err := sandbox.Until(ctx, func() error {
		if m.VM().Power != cloud.Stopped {
			return fmt.Errorf("%s has not stopped", m.Name)
		}
		return nil
	}); err != nil {
		return err
	}
	env.AWS.PowerOn(m.Name)
	return kubectl(ctx, env, "wait", "node", m.NodeName, "--for=condition=Ready", "--timeout="+giveUpAfter.String())
}

func kubectl(ctx context.Context, env *sandbox.Env, args ...string) error {
	program, err := sandbox.Tool("kubectl")
	if err != nil {
		return err
	}
	process, err := env.StartProcess(exec.Command(program, append(args, "--kubeconfig="+env.Target.Kubeconfig)...))
	if err != nil {
		return err
	}
	state, err := process.Wait(ctx)
	if err == nil && !state.Success() {
		err = errors.New(process.Tail(5))
	}
	return err
}
