package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cliflags"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/terminal"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud/aws"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud/azure"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud/gcp"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

const completionTimeout = 5 * time.Second

// sharedFlags turns the flags that every command takes into clients.
type sharedFlags struct{ cliflags.Shared }

// source checks the flags and makes the clients. It sends no request. observe may be nil.
func (f *sharedFlags) source(observe cloud.Observer) (*provider.Source, error) {
	if err := f.Validate(); err != nil {
		return nil, err
	}
	caller := cloud.NewCaller(f.CloudQPS, observe)
	config := provider.Config{Defaults: f.Defaults, Settings: f.Settings, Drivers: []cloud.Driver{
		aws.New(caller, string(f.AWSEndpoint)),
		azure.New(caller, string(f.AzureEndpoint), string(f.AzureAuthority)),
		gcp.New(caller, string(f.GCPEndpoint)),
	}}

	var namespace string
	var err error
	if config.Control, namespace, err = loadKubeconfig(f.ControlKubeconfig, f.Context); err != nil {
		return nil, fmt.Errorf("the control cluster's kubeconfig: %w", err)
	}
	config.Namespace = cmp.Or(strings.ToLower(strings.TrimSpace(f.Namespace)), namespace)
	if f.TargetKubeconfig != "" {
		if config.Target, _, err = loadKubeconfig(f.TargetKubeconfig, ""); err != nil {
			return nil, fmt.Errorf("--target-kubeconfig: %w", err)
		}
	}
	return provider.New(config)
}

// reportSource is source for a command that only reads. Its flags override the controller's settings.
func (f *sharedFlags) reportSource(cmd *cobra.Command) (*provider.Source, error) {
	source, err := f.source(nil)
	if err != nil {
		return nil, err
	}
	source.Override = func(settings *provider.Settings) { f.Override(cmd.Flags(), settings) }
	// The error is for a command without that flag.
	if all, _ := cmd.Flags().GetBool("all-namespaces"); all {
		source.Namespace, source.Target = "", nil
	}
	return source, nil
}

// completion offers the names that nameOf gives the Machines.
func (f *sharedFlags) completion(nameOf func(*view.Machine) string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		source, err := f.reportSource(cmd)
		if len(args) > 0 || err != nil || source.Informers().Machines.Load(ctx, &source.Machines) != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		kind, names := typed[:strings.Index(typed, "/")+1], sets.New[string]()
		for _, m := range source.Machines.All() {
			if name := kind + terminal.Safe(nameOf(m)); strings.HasPrefix(name, typed) {
				names.Insert(name)
			}
		}
		return sets.List(names), cobra.ShellCompDirectiveNoFileComp
	}
}

// loadKubeconfig returns the cluster of a kubeconfig, and its default namespace.
func loadKubeconfig(kubeconfig, contextName string) (*rest.Config, string, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	if rules.ExplicitPath = strings.TrimSpace(kubeconfig); strings.EqualFold(rules.ExplicitPath, cliflags.InClusterConfig) {
		// With no file to load, the loader turns to the pod's service account.
		if _, err := rest.InClusterConfig(); err != nil {
			return nil, "", err
		}
		rules = &clientcmd.ClientConfigLoadingRules{}
	}
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: strings.TrimSpace(contextName)})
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
