// Command bench measures the built binary as a process in the sandbox, and prints a Markdown table. It needs Linux.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"
)

type options struct {
	sizes             []int
	clouds, scenarios []string
	flags             []string
	pods, samples     int
	replacementKiB    int
	streamed, hold    bool
	timeout, idleTime time.Duration
	operationTime     time.Duration

	rounds, nodesPerZone int
	bootTime, startTime  time.Duration
}

func main() {
	var o options
	pflag.IntSliceVar(&o.sizes, "sizes", []int{20, 500, 5000}, "numbers of machines")
	pflag.StringSliceVar(&o.clouds, "clouds", []string{"gcp", "azure", "aws"}, "clouds")
	pflag.StringSliceVar(&o.scenarios, "scenarios", allScenarios(), "what to measure")
	pflag.StringArrayVar(&o.flags, "flag", nil, "one more flag for the controller; repeatable")
	pflag.IntVar(&o.pods, "pods", 100_000, "Pods in the scenario pods, up to 20 a node")
	pflag.IntVar(&o.samples, "samples", 200, "machines that bootstrap in the scenario latency")
	pflag.IntVar(&o.replacementKiB, "replacement-kib", 0, "size of the pool's replacement; 0 blanks")
	pflag.BoolVar(&o.streamed, "streamed-lists", false, "have the API server stream lists, which needs etcd 3.4.31 or 3.5.13")
	pflag.BoolVar(&o.hold, "hold", false, "keep each cluster up, and measure what standard input says")
	pflag.DurationVar(&o.timeout, "timeout", 45*time.Minute, "limit for each scenario")
	pflag.DurationVar(&o.idleTime, "idle-time", 3*time.Minute, "how long the scenario idle watches")
	pflag.DurationVar(&o.operationTime, "operation-time", 20*time.Millisecond, "how long a write takes on GCP")
	pflag.IntVar(&o.rounds, "rounds", 3, "placements of the pods in the scenario workloads")
	pflag.IntVar(&o.nodesPerZone, "nodes-per-zone", 2, "nodes in each of its three zones")
	pflag.DurationVar(&o.bootTime, "boot-time", 10*time.Second, "how long a VM is down in the scenario workloads")
	pflag.DurationVar(&o.startTime, "start-time", 10*time.Second, "how long its slowest pods take to get ready")
	pflag.Parse()
	if err := o.run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func allScenarios() []string { return append(scenarioNames(), workloadsScenario) }

func (o options) run() error {
	for _, name := range o.scenarios {
		if !slices.Contains(allScenarios(), name) {
			return fmt.Errorf("--scenarios: %q is not one of %s", name, strings.Join(allScenarios(), ", "))
		}
	}
	if len(o.sizes) == 0 || slices.Min(o.sizes) < 2 || o.samples < 1 || o.nodesPerZone < 1 {
		return errors.New("--sizes must be 2 or more, and --samples and --nodes-per-zone 1 or more")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if o.hold || slices.ContainsFunc(o.scenarios, func(name string) bool { return name != workloadsScenario }) {
		if err := o.measureCosts(ctx); err != nil {
			return err
		}
	}
	if !o.hold && slices.Contains(o.scenarios, workloadsScenario) {
		return o.compareWithDrainLoop(ctx)
	}
	return nil
}

func (o options) measureCosts(ctx context.Context) error {
	fmt.Printf("%d CPUs, %s, Nodes with %d images, streamed lists: %t\n\n%s\n", runtime.NumCPU(), runtime.Version(), images, o.streamed, header)
	for _, size := range o.sizes {
		for _, cloud := range o.clouds {
			if err := o.inWorld(ctx, cloud, size); err != nil {
				return fmt.Errorf("%s with %d machines: %w", cloud, size, err)
			}
		}
	}
	return nil
}

func (o options) inWorld(ctx context.Context, cloud string, size int) (err error) {
	w := &world{options: o}
	defer func() { err = errors.Join(err, w.close()) }()
	if err := w.start(ctx, cloud, size); err != nil {
		return err
	}
	if o.hold {
		w.hold(ctx)
		return nil
	}
	for _, s := range scenarios {
		if slices.Contains(o.scenarios, s.name) {
			if err := w.play(ctx, s); err != nil {
				return err
			}
		}
	}
	return nil
}
