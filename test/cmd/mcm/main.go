// Command mcm runs one of machine-controller-manager's two real programs for the
// sandbox: `mcm manager FLAGS`, or `mcm provider --driver=URL FLAGS`.
package main

import (
	"errors"
	"fmt"
	"os"

	managerapp "github.com/gardener/machine-controller-manager/cmd/machine-controller-manager/app"
	manageroptions "github.com/gardener/machine-controller-manager/cmd/machine-controller-manager/app/options"
	providerapp "github.com/gardener/machine-controller-manager/pkg/util/provider/app"
	provideroptions "github.com/gardener/machine-controller-manager/pkg/util/provider/app/options"
	"github.com/spf13/pflag"
)

func main() {
	fmt.Fprintln(os.Stderr, run(os.Args[1:]))
	os.Exit(1)
}

// run returns only with an error.
func run(args []string) error {
	flags := pflag.NewFlagSet("mcm", pflag.ContinueOnError)
	var serve func() error
	switch {
	case len(args) > 0 && args[0] == "manager":
		server := manageroptions.NewMCMServer()
		server.AddFlags(flags)
		serve = func() error { return managerapp.Run(server) }
	case len(args) > 0 && args[0] == "provider":
		server := provideroptions.NewMCServer()
		server.AddFlags(flags)
		url := flags.String("driver", "", "URL at which the sandbox serves the driver's methods")
		serve = func() error { return providerapp.Run(server, sandboxDriver(*url)) }
	default:
		return errors.New("the first argument must be manager or provider")
	}
	if err := flags.Parse(args[1:]); err != nil {
		return err
	}
	return serve()
}
