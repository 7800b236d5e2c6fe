package cliflags

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/pflag"

	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/controller"
)

// Run holds the flags that only `run` takes.
type Run struct {
	Options        controller.Options
	Logs           Logs
	LeaderElect    bool
	LeaseDuration  time.Duration
	MetricsAddress string
	ProbeAddress   string
}

// Bind adds the flags. Those that are settings go into shared.
func (f *Run) Bind(flags *pflag.FlagSet, shared *Shared) {
	settings := &shared.Settings
	flags.BoolVar(&settings.DryRun, "dry-run", false, "treat every enforce as dry-run")
	flags.DurationVar(&settings.Settle, "settle", settings.Settle, "how long a node must have been bootstrapped without a break")
	shared.BindPlan(flags)
	flags.DurationVar(&settings.DrainTimeout, "drain-timeout", settings.DrainTimeout, "how long a drain may take before it is undone")
	flags.DurationVar(&settings.RecheckInterval, "recheck-interval", settings.RecheckInterval, "how often a scrubbed VM is read again, besides at each boot; 0 is off")
	flags.DurationVar(&settings.BalancerDelay, "balancer-delay", settings.BalancerDelay, "how long before its stop a node leaves the load balancers; 0 leaves it in")
	flags.DurationVar(&settings.NodeWipeTimeout, "node-wipe-timeout", settings.NodeWipeTimeout, "how long a node wipe may wait for its pod's verdict")
	flags.DurationVar(&f.Options.PollInterval, "restart-poll-interval", controller.DefaultPollInterval, "how often a restart looks at its drain, VM or node")
	flags.BoolVar(&f.LeaderElect, "leader-elect", true, "act only while holding the Lease "+controller.Name)
	flags.DurationVar(&f.LeaseDuration, "leader-elect-lease-duration", 40*time.Second, "how long a standby waits for a leader that has gone silent")
	flags.StringVar(&f.MetricsAddress, "metrics-bind-address", ":8080", "where /metrics is served; 0 is off")
	flags.StringVar(&f.ProbeAddress, "health-probe-bind-address", ":8081", "where /healthz and /readyz are served; 0 is off")
	f.Logs.bind(flags)
}

// Validate names a flag that is wrong.
func (f *Run) Validate() error {
	switch {
	case f.Options.PollInterval == 0:
		return errors.New("--restart-poll-interval must be positive")
	case f.LeaseDuration < time.Second:
		return errors.New("--leader-elect-lease-duration must be at least 1s")
	}
	return f.Options.Validate()
}

// CheckRun returns the error with which `run` would refuse these arguments, short of opening a file or a port.
func CheckRun(args []string) error {
	flags, shared, run := pflag.NewFlagSet("run", pflag.ContinueOnError), &Shared{}, &Run{}
	flags.SetOutput(io.Discard)
	shared.Bind(flags)
	run.Bind(flags, shared)
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("%q is not taken as a flag", flags.Arg(0))
	}
	_, err := policy.ParseDefaults(shared.Defaults)
	return cmp.Or(run.Validate(), shared.Validate(), shared.Settings.Normalize(), err)
}
