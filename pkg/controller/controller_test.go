package controller

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/provider"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// An external test package may import what is internal, and another module may not.
func TestExampleCompilesInAnotherModule(t *testing.T) {
	const module = "github.com/userdata-scrubber/userdata-scrubber"
	root, dir := must(filepath.Abs("../..")), t.TempDir()
	read := func(path string) string { return string(must(os.ReadFile(filepath.Join(root, path)))) }
	for name, text := range map[string]string{
		"go.mod":     strings.Replace(read("go.mod"), module, "example.com/outside", 1) + "\nrequire " + module + " v0.0.0\nreplace " + module + " => " + root + "\n",
		"go.sum":     read("go.sum"),
		"example.go": read("pkg/controller/example_test.go"),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if out, err := exec.CommandContext(t.Context(), "go", "-C", dir, "build", ".").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestAddNamesWhatIsWrongBeforeAnyRequest(t *testing.T) {
	mgr := struct{ manager.Manager }{}
	for want, spoil := range map[string]func(*provider.Source, *Options){
		"--restart-poll-interval":   func(_ *provider.Source, o *Options) { o.PollInterval = time.Minute },
		"--drain-timeout":           func(s *provider.Source, _ *Options) { s.Settings.DrainTimeout = 0 },
		"--max-concurrent-restarts": func(s *provider.Source, _ *Options) { s.Settings.MaxConcurrentRestarts = -1 },
		"--startup-taint":           func(s *provider.Source, _ *Options) { s.Settings.Gate.StartupTaints = []string{"a=b"} },
		"provider.New":              func(s *provider.Source, _ *Options) { s.Target = nil },
	} {
		var options Options
		source := must(provider.New(provider.Config{
			Control: &rest.Config{Host: "https://127.0.0.1:1"}, Namespace: "mcm", Drivers: []cloud.Driver{nil}, Settings: provider.DefaultSettings(),
		}))
		spoil(source, &options)
		if _, err := Add(t.Context(), mgr, source, options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that names %s", err, want)
		}
	}
}
