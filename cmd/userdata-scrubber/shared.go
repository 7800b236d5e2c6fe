package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/url"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud/aws"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud/azure"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud/gcp"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

// inClusterConfig is MCM's name for the pod's own service account.
const inClusterConfig = "inClusterConfig"

// sharedFlags are those that every command takes.
type sharedFlags struct {
	controlKubeconfig, targetKubeconfig string
	namespace                           string
	defaults                            []string
	settings                            provider.Settings
	cloudQPS                            float64

	awsEndpoint, gcpEndpoint, azureEndpoint, azureAuthority baseURL
}

func (f *sharedFlags) bind(root *cobra.Command) {
	flags := root.PersistentFlags()
	f.settings = provider.DefaultSettings()
	flags.StringVar(&f.controlKubeconfig, "control-kubeconfig", "", "kubeconfig of the cluster with the Machines, or "+inClusterConfig+" (default: the usual kubeconfig)")
	flags.StringVar(&f.targetKubeconfig, "target-kubeconfig", "", "kubeconfig of the cluster with the Nodes, or "+inClusterConfig+" (default: the control cluster)")
	flags.StringVarP(&f.namespace, "namespace", "n", "", "namespace of the Machines (default: that of the kubeconfig's context, or the pod's)")
	flags.StringArrayVar(&f.defaults, "default", nil, "`KEY=VALUE` of a setting for machines that do not set it, such as mode=dry-run; repeatable")
	flags.StringSliceVar(&f.settings.Gate.StartupTaints, "startup-taint", nil, "a startup taint's `key` beyond the built-in ones, where a trailing * matches a prefix; repeatable")
	flags.StringVar(&f.settings.Gate.AgentAnnotation, "agent-annotation", f.settings.Gate.AgentAnnotation, "Node annotation that shows that the agent has applied its configuration; empty for none")
	flags.Float64Var(&f.cloudQPS, "cloud-qps", 10, "calls a second to each cloud account; 0 is no limit")
	flags.Var(&f.awsEndpoint, "aws-endpoint", "base URL of EC2 and STS")
	flags.Var(&f.gcpEndpoint, "gcp-endpoint", "base URL of Compute Engine, to which /compute/v1/ is appended")
	flags.Var(&f.azureEndpoint, "azure-endpoint", "base URL of Azure Resource Manager")
	flags.Var(&f.azureAuthority, "azure-authority", "base URL of Microsoft Entra; turns instance discovery off")
}

// bindPlanFlags adds those flags of run that change a plan. audit and explain take them too, to foresee it.
func (f *sharedFlags) bindPlanFlags(command *cobra.Command) {
	s, flags := &f.settings, command.Flags()
	flags.IntVar(&s.MaxConcurrentRestarts, "max-concurrent-restarts", s.MaxConcurrentRestarts, "how many machines the controller may be restarting at once; 0 allows none")
	flags.DurationVar(&s.RestartTimeout, "restart-timeout", s.RestartTimeout, "how long after the stop a node must be back, or the controller halts its pool")
	flags.BoolVar(&s.NodeWipe, "node-wipe", false, "carry out guest-copies: wipe with a pod on the node; needs the DaemonSet of the chart value nodeWipe.enabled")
}

// source checks the flags and makes the clients. It sends no request. observe may be nil.
func (f *sharedFlags) source(observe cloud.Observer) (*provider.Source, error) {
	if f.cloudQPS < 0 || math.IsNaN(f.cloudQPS) || math.IsInf(f.cloudQPS, 0) {
		return nil, errors.New("--cloud-qps must be a number of 0 or more")
	}
	caller := cloud.NewCaller(f.cloudQPS, observe)
	config := provider.Config{Defaults: f.defaults, Settings: f.settings, Drivers: []cloud.Driver{
		aws.New(caller, string(f.awsEndpoint)),
		azure.New(caller, string(f.azureEndpoint), string(f.azureAuthority)),
		gcp.New(caller, string(f.gcpEndpoint)),
	}}

	var namespace string
	var err error
	if config.Control, namespace, err = loadKubeconfig(f.controlKubeconfig); err != nil {
		return nil, fmt.Errorf("--control-kubeconfig: %w", err)
	}
	config.Namespace = cmp.Or(strings.ToLower(strings.TrimSpace(f.namespace)), namespace)
	if f.targetKubeconfig != "" {
		if config.Target, _, err = loadKubeconfig(f.targetKubeconfig); err != nil {
			return nil, fmt.Errorf("--target-kubeconfig: %w", err)
		}
	}
	return provider.New(config)
}

// loadKubeconfig returns the cluster of a kubeconfig, and its default namespace.
func loadKubeconfig(kubeconfig string) (*rest.Config, string, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	if rules.ExplicitPath = strings.TrimSpace(kubeconfig); strings.EqualFold(rules.ExplicitPath, inClusterConfig) {
		// With no file to load, the loader turns to the pod's service account.
		if _, err := rest.InClusterConfig(); err != nil {
			return nil, "", err
		}
		rules = &clientcmd.ClientConfigLoadingRules{}
	}
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{})
	// For the same reason an empty file would silently mean the cluster that we run in.
	if raw, err := loader.RawConfig(); err == nil && rules.ExplicitPath != "" && len(raw.Clusters) == 0 {
		return nil, "", fmt.Errorf("%s names no cluster", rules.ExplicitPath)
	}
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, "", errors.New("no kubeconfig was found: give its path, or set KUBECONFIG")
	}
	if err != nil {
		return nil, "", err
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return nil, "", err
	}
	config.UserAgent = "userdata-scrubber/" + buildVersion()
	return config, namespace, nil
}

// baseURL is a flag that takes an HTTP or HTTPS URL.
type baseURL string

func (b *baseURL) String() string { return string(*b) }

func (*baseURL) Type() string { return "url" }

func (b *baseURL) Set(text string) error {
	if text = strings.TrimSpace(text); text == "" {
		*b = ""
		return nil
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Host == "" || u.User != nil || u.RawQuery != "" {
		return errors.New("want a base URL such as https://host:port")
	}
	*b = baseURL(strings.TrimRight(u.String(), "/"))
	return nil
}
