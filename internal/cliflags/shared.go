// Package cliflags defines the flags of `userdata-scrubber run`, and those that all commands share.
// It links no cloud's SDK, so that the Gardener extension can check the arguments that it deploys.
package cliflags

import (
	"errors"
	"math"
	"net/url"
	"strings"

	"github.com/spf13/pflag"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

// InClusterConfig is MCM's name for the pod's own service account.
const InClusterConfig = "inClusterConfig"

// Shared holds the flags that every command takes.
type Shared struct {
	ControlKubeconfig, TargetKubeconfig string
	Context, Namespace                  string
	Defaults                            []string
	Settings                            provider.Settings
	CloudQPS                            float64

	AWSEndpoint, GCPEndpoint, AzureEndpoint, AzureAuthority BaseURL
}

// Bind adds the flags.
func (f *Shared) Bind(flags *pflag.FlagSet) {
	f.Settings = provider.DefaultSettings()
	flags.StringVar(&f.ControlKubeconfig, "control-kubeconfig", "", "kubeconfig of the cluster with the Machines, or "+InClusterConfig+" (default: the usual kubeconfig)")
	flags.StringVar(&f.ControlKubeconfig, "kubeconfig", "", "the same as --control-kubeconfig")
	flags.StringVar(&f.Context, "context", "", "context in that kubeconfig (default: its current one)")
	flags.StringVar(&f.TargetKubeconfig, "target-kubeconfig", "", "kubeconfig of the cluster with the Nodes, or "+InClusterConfig+" (default: the control cluster)")
	flags.StringVarP(&f.Namespace, "namespace", "n", "", "namespace of the Machines (default: that of the kubeconfig's context, or the pod's)")
	flags.StringArrayVar(&f.Defaults, "default", nil, "`KEY=VALUE` of a setting for machines that do not set it, such as mode=dry-run; repeatable")
	flags.StringSliceVar(&f.Settings.Gate.StartupTaints, "startup-taint", nil, "a startup taint's `key` beyond the built-in ones, where a trailing * matches a prefix; repeatable")
	flags.StringVar(&f.Settings.Gate.AgentAnnotation, "agent-annotation", f.Settings.Gate.AgentAnnotation, "Node annotation that shows that the agent has applied its configuration; empty for none")
	flags.Float64Var(&f.CloudQPS, "cloud-qps", 10, "calls a second to each cloud account; 0 is no limit")
	flags.Var(&f.AWSEndpoint, "aws-endpoint", "base URL of EC2 and STS")
	flags.Var(&f.GCPEndpoint, "gcp-endpoint", "base URL of Compute Engine, to which /compute/v1/ is appended")
	flags.Var(&f.AzureEndpoint, "azure-endpoint", "base URL of Azure Resource Manager")
	flags.Var(&f.AzureAuthority, "azure-authority", "base URL of Microsoft Entra; turns instance discovery off")
}

// BindPlan adds those flags of run that change a plan. audit and explain take them too, to foresee it.
func (f *Shared) BindPlan(flags *pflag.FlagSet) {
	s := &f.Settings
	flags.IntVar(&s.MaxConcurrentRestarts, "max-concurrent-restarts", s.MaxConcurrentRestarts, "how many machines the controller may be restarting at once; 0 allows none")
	flags.DurationVar(&s.RestartTimeout, "restart-timeout", s.RestartTimeout, "how long after the stop a node must be back, or the controller halts its pool")
	flags.BoolVar(&s.NodeWipe, "node-wipe", false, "carry out guest-copies: wipe with a pod on the node; needs the DaemonSet of the chart value nodeWipe.enabled")
}

// Override copies the settings whose flags were given to a report.
func (f *Shared) Override(flags *pflag.FlagSet, to *provider.Settings) {
	from := f.Settings
	flags.Visit(func(flag *pflag.Flag) {
		switch flag.Name {
		case "startup-taint":
			to.Gate.StartupTaints = from.Gate.StartupTaints
		case "agent-annotation":
			to.Gate.AgentAnnotation = from.Gate.AgentAnnotation
		case "dry-run":
			to.DryRun = from.DryRun
		case "max-concurrent-restarts":
			to.MaxConcurrentRestarts = from.MaxConcurrentRestarts
		case "restart-timeout":
			to.RestartTimeout = from.RestartTimeout
		case "node-wipe":
			to.NodeWipe = from.NodeWipe
		}
	})
}

// Validate checks the flags that provider.New does not.
func (f *Shared) Validate() error {
	if f.CloudQPS < 0 || math.IsNaN(f.CloudQPS) || math.IsInf(f.CloudQPS, 0) {
		return errors.New("--cloud-qps must be a number of 0 or more")
	}
	return nil
}

// BaseURL is a flag that takes an HTTP or HTTPS URL.
type BaseURL string

func (b *BaseURL) String() string { return string(*b) }

// Type implements pflag.Value.
func (*BaseURL) Type() string { return "url" }

// Set implements pflag.Value.
func (b *BaseURL) Set(text string) error {
	if text = strings.TrimSpace(text); text == "" {
		*b = ""
		return nil
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Host == "" || u.User != nil || u.RawQuery != "" {
		return errors.New("want a base URL such as https://host:port")
	}
	*b = BaseURL(strings.TrimRight(u.String(), "/"))
	return nil
}
