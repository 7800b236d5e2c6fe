package sandbox

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

var root = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		return "", fmt.Errorf("find the repository; the sandbox must run inside it: %w", err)
	}
	return strings.TrimSpace(string(out)), nil
})

// Root returns the repository's top folder.
func Root() (string, error) { return root() }

// Tool finds a program such as etcd or helm in KUBEBUILDER_ASSETS, else in .tools/bin.
func Tool(name string) (string, error) {
	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" {
		if program, err := exec.LookPath(filepath.Join(assets, name)); err == nil {
			return program, nil
		}
	}
	top, err := Root()
	if err != nil {
		return "", err
	}
	program, err := exec.LookPath(filepath.Join(top, ".tools", "bin", name))
	if err != nil {
		return "", fmt.Errorf("%s is missing: run `make tools`: %w", name, err)
	}
	return program, nil
}

// Binary returns the userdata-scrubber to run: SCRUBBER_BINARY, else one built from this tree.
func Binary() (string, error) {
	if given := os.Getenv("SCRUBBER_BINARY"); given != "" {
		return exec.LookPath(given)
	}
	return Build("./cmd/userdata-scrubber")
}

var builds sync.Map

// Build compiles a main package of this repository, once per process, in the ambient GOFLAGS.
func Build(pkg string) (string, error) {
	once, _ := builds.LoadOrStore(pkg, sync.OnceValues(func() (string, error) { return build(pkg) }))
	return once.(func() (string, error))()
}

// build writes to a place that depends only on the configuration, so that go
// skips the link when another test package has already made the binary.
func build(pkg string) (string, error) {
	top, err := Root()
	if err != nil {
		return "", err
	}
	configuration := sha256.Sum256([]byte(os.Getenv("GOFLAGS") + cmp.Or(os.Getenv("CGO_ENABLED"), "unset")))
	program := filepath.Join(top, "bin", fmt.Sprintf("sandbox-%x", configuration[:4]), path.Base(pkg))
	if err := os.MkdirAll(filepath.Dir(program), 0o755); err != nil {
		return "", err
	}
	lock, err := os.Create(program + ".lock")
	if err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }() // nothing was written
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	cmd := exec.Command("go", "build", "-buildvcs=false", "-tags=grpcnotrace", "-o", program, pkg)
	cmd.Dir = top
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", pkg, err, out)
	}
	return program, nil
}
