// Command demo shows the real binary at work in the sandbox. With -keep it only
// starts the sandbox, and leaves the rest to the user.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

func main() {
	keep := flag.Bool("keep", false, "start the sandbox, print how to use it, and wait for Ctrl-C")
	flag.Parse()
	if err := run(*keep); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(keep bool) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	fmt.Println("Starting a real API server, Kubernetes' and MCM's real controllers, and three simulated clouds ...")
	clusters, err := sandbox.StartClusters(ctx, sandbox.ClusterOptions{Single: true, Controllers: true, Scheduler: true})
	if err != nil {
		return err
	}
	defer clusters.Close()
	env, err := clusters.NewEnv(ctx, sandbox.Options{Namespace: "demo", MCM: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, env.Close()) }()
	s := &shoot{Env: env}
	if keep {
		return s.keep(ctx)
	}
	return s.show(ctx)
}

// keep waits for Ctrl-C with every machine Running, and none opted in.
func (s *shoot) keep(ctx context.Context) error {
	if err := s.create(ctx, nil); err != nil {
		return err
	}
	if err := s.bootstrap(ctx); err != nil {
		return err
	}
	kubectl, err := sandbox.Tool("kubectl")
	if err != nil {
		return err
	}
	flags := strings.Join(append([]string{"--namespace=" + s.Namespace}, s.CloudFlags()...), " ")
	fmt.Printf(`
The sandbox is up. In another terminal:

  export KUBECONFIG=%[1]s SSL_CERT_FILE=%[2]s

  %[3]s get machines --namespace=%[4]s -L userdata.machine.sapcloud.io/state

  userdata-scrubber audit %[5]s

  userdata-scrubber run %[5]s --metrics-bind-address=0 --health-probe-bind-address=0 --settle=5s --default mode=enforce --default min-age=0

Ctrl-C ends it.
`, s.Control.Kubeconfig, s.CAFile(), kubectl, s.Namespace, flags)
	<-ctx.Done()
	return nil
}
