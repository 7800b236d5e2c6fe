package sandbox

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// Command is one call of the binary.
type Command struct {
	// Binary is the one that the function Binary gives, by default.
	Binary string
	// Args begin with the subcommand. The sandbox's flags go right after it, so that these override them.
	Args []string
	// Env is added to Environ.
	Env []string
	// NoClusterFlags leaves out the kubeconfigs and the namespace. The clouds' flags are always given.
	NoClusterFlags bool
}

// Scrubber is a process of the binary.
type Scrubber struct {
	*Process
	// MetricsURL and ProbeURL, the base of /healthz and /readyz, are set for `run`.
	MetricsURL, ProbeURL string
}

// Start runs the binary against the Env, until it ends or the Env is closed.
func (e *Env) Start(command Command) (s *Scrubber, err error) {
	if command.Binary == "" {
		if command.Binary, err = Binary(); err != nil {
			return nil, err
		}
	}
	s = &Scrubber{}
	subcommand := command.Args[:min(1, len(command.Args))]
	args := slices.Concat(subcommand, e.CloudFlags())
	if !command.NoClusterFlags {
		args = append(args, e.ClusterFlags()...)
	}
	if slices.Contains(subcommand, "run") {
		metrics, metricsErr := FreeAddress()
		probes, probesErr := FreeAddress()
		if err := errors.Join(metricsErr, probesErr); err != nil {
			return nil, err
		}
		args = append(args, "--metrics-bind-address="+metrics, "--health-probe-bind-address="+probes)
		s.MetricsURL, s.ProbeURL = "http://"+metrics+"/metrics", "http://"+probes
	}
	cmd := exec.Command(command.Binary, append(args, command.Args[len(subcommand):]...)...)
	cmd.Env = command.Env
	if s.Process, err = e.StartProcess(cmd); err != nil {
		return nil, err
	}
	return s, nil
}

// StartProcess runs any program with Environ before its own variables, until it ends or the Env is closed.
func (e *Env) StartProcess(cmd *exec.Cmd) (*Process, error) {
	cmd.Env = append(e.Environ(), cmd.Env...)
	process, err := StartProcess(cmd)
	if err != nil {
		return nil, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.processes = append(e.processes, process)
	return process, nil
}

// Processes returns what Start and StartProcess have started, oldest first.
func (e *Env) Processes() []*Process {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.processes)
}

// ClusterFlags point the binary at the two proxies and the namespace.
func (e *Env) ClusterFlags() []string {
	return []string{"--control-kubeconfig=" + e.ControlProxy.Kubeconfig, "--target-kubeconfig=" + e.TargetProxy.Kubeconfig, "--namespace=" + e.Namespace}
}

// CloudFlags point the binary at the simulators.
func (e *Env) CloudFlags() []string {
	return slices.Concat(e.GCP.Flags(), e.Azure.Flags(), e.AWS.Flags())
}

// CAFile holds the simulators' certificates, for SSL_CERT_FILE.
func (e *Env) CAFile() string { return filepath.Join(e.dir, "clouds.pem") }

func (e *Env) writeCACerts() error {
	return os.WriteFile(e.CAFile(), slices.Concat(e.GCP.CACert(), e.Azure.CACert(), e.AWS.CACert()), 0o600)
}

// Environ is a child's whole environment: none of the user's kubeconfigs or
// credentials, and a proxy that leads nowhere for all but loopback.
func (e *Env) Environ() []string {
	return []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + e.dir, "SSL_CERT_FILE=" + e.CAFile(),
		"HTTP_PROXY=" + e.fence.server.URL, "HTTPS_PROXY=" + e.fence.server.URL,
		"GORACE=atexit_sleep_ms=0",
	}
}

// fence is an HTTP proxy that forwards nothing, and notes where clients wanted to go.
type fence struct {
	server *httptest.Server
	hosts  sync.Map
}

func newFence() *fence {
	f := &fence{}
	f.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.hosts.Store(r.Host, true)
		http.Error(w, "nothing leaves the sandbox", http.StatusBadGateway)
	}))
	return f
}

func (e *Env) misconduct() error {
	var errs []error
	for host := range e.fence.hosts.Range {
		errs = append(errs, fmt.Errorf("a process tried to reach %s, outside the sandbox", host))
	}
	for _, process := range e.Processes() {
		output := "\n" + process.Stderr()
		for _, sign := range []string{"WARNING: DATA RACE", "\npanic: ", "\nfatal error: ", "Observed a panic"} {
			if at := strings.Index(output, sign); at >= 0 {
				errs = append(errs, fmt.Errorf("process %d reported:\n%.6000s", process.Pid(), output[at:]))
			}
		}
	}
	return errors.Join(errs...)
}
