// Package sandboxtest binds the sandbox to a test: what goes wrong fails the
// test, and what is started ends with it.
package sandboxtest

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

// Main is the body of a TestMain. It starts the clusters that the package's tests share and stores them in *clusters.
func Main(m *testing.M, options sandbox.ClusterOptions, clusters **sandbox.Clusters) int {
	// These tests mostly wait, so more can run at once than there are cores.
	err := flag.Set("test.parallel", "6")
	if err == nil {
		*clusters, err = sandbox.StartClusters(context.Background(), options)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer (*clusters).Close()
	return m.Run()
}

// Env is a sandbox.Env of one test. Its own methods end the test when they
// fail, so they belong on the test's goroutine; an interceptor uses the sandbox's.
type Env struct {
	*sandbox.Env
	T testing.TB
}

// New makes an Env that is closed after the test, and shows its processes' output if that failed.
func New(t testing.TB, clusters *sandbox.Clusters, options sandbox.Options) *Env {
	t.Helper()
	env, err := clusters.NewEnv(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := env.Close(); err != nil {
			t.Error(err)
		}
		if err := env.Vacate(context.Background()); err != nil {
			t.Error(err)
		}
		if t.Failed() {
			for _, process := range slices.Concat(env.MCMProcesses(), env.Processes()) {
				t.Log(process.Tail(40))
			}
		}
	})
	return &Env{Env: env, T: t}
}

// Must ends the test on an error.
func (e *Env) Must(err error) {
	e.T.Helper()
	if err != nil {
		e.T.Fatal(err)
	}
}

// Pool adds a pool. Unless a step of its nodes is held, it waits until the machines are Running.
func (e *Env) Pool(spec sandbox.PoolSpec) *sandbox.Pool {
	e.T.Helper()
	pool, err := e.AddPool(e.T.Context(), spec)
	e.Must(err)
	if len(spec.Behavior.Hold) == 0 {
		e.Must(pool.WaitRunning(e.T.Context()))
	}
	return pool
}

// Pod creates a pod on the machine's node, after any edits, and waits until it is Ready.
func (e *Env) Pod(m *sandbox.Machine, name string, edits ...func(*corev1.Pod)) *corev1.Pod {
	e.T.Helper()
	pod := m.NewPod(name)
	for _, edit := range edits {
		edit(pod)
	}
	e.Must(e.Target.Client.Create(e.T.Context(), pod))
	e.Eventually(func() error {
		if err := e.Target.Client.Get(e.T.Context(), client.ObjectKeyFromObject(pod), pod); err != nil || sandbox.PodReady(pod) {
			return err
		}
		return fmt.Errorf("pod %s is not Ready", name)
	})
	return pod
}

// FastFlags make `run` quick. Flags given after them win.
var FastFlags = []string{"--settle=0", "--restart-poll-interval=100ms", "--cloud-qps=0", "--leader-elect=false", "--default=min-age=0"}

// Run starts the controller with FastFlags.
func (e *Env) Run(flags ...string) *sandbox.Scrubber {
	e.T.Helper()
	return e.Launch(sandbox.Command{Args: slices.Concat([]string{"run"}, FastFlags, flags)})
}

// Launch starts the binary.
func (e *Env) Launch(command sandbox.Command) *sandbox.Scrubber {
	e.T.Helper()
	scrubber, err := e.Start(command)
	e.Must(err)
	return scrubber
}

// Result is how a process ended.
type Result struct {
	Code           int
	Stdout, Stderr string
}

// Exec runs a command of the binary to its end, as in Exec("audit", "-o", "json").
func (e *Env) Exec(args ...string) Result {
	e.T.Helper()
	return e.Wait(e.Launch(sandbox.Command{Args: args}))
}

// Wait waits for the end of a process.
func (e *Env) Wait(scrubber *sandbox.Scrubber) Result {
	e.T.Helper()
	ctx, cancel := context.WithTimeout(e.T.Context(), sandbox.Patience)
	defer cancel()
	state, err := scrubber.Wait(ctx)
	e.Must(err)
	return Result{Code: state.ExitCode(), Stdout: scrubber.Stdout(), Stderr: scrubber.Stderr()}
}
