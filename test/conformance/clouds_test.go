package conformance_test

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud/aws"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud/azure"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud/gcp"
	"github.com/userdata-scrubber/userdata-scrubber/test/conformance"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/azuresim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/gcpsim"
)

const (
	vmName  = "worker-1"
	payload = "#!/bin/bash\necho the-provisioning-script\n"
)

// world is a simulated cloud with one VM.
type world struct {
	sim.Cloud
	caller *cloud.Caller
	driver cloud.Driver
	vm     sim.VM
	ref    cloud.Ref
}

func newWorld(t *testing.T, provider, cluster string) *world {
	t.Helper()
	w := &world{caller: cloud.NewCaller(0, nil)}
	switch provider {
	case "AWS":
		c := awssim.Start(awssim.Options{})
		w.Cloud, w.driver = c, aws.New(w.caller, c.URL())
	case "GCP":
		c := gcpsim.Start(gcpsim.Options{})
		w.Cloud, w.driver = c, gcp.New(w.caller, c.URL())
	case "Azure":
		c := azuresim.Start(azuresim.Options{AlsoUserData: true})
		w.Cloud, w.driver = c, azure.New(w.caller, c.URL(), c.URL())
		w.caller.HTTP.Transport.(*http.Transport).TLSClientConfig = c.HTTPClient().Transport.(*http.Transport).TLSClientConfig.Clone()
	}
	t.Cleanup(w.Close)
	spec := w.ProviderSpec(cluster)
	w.vm = must(w.Create(vmName, spec, []byte(payload)))(t)
	w.ref = cloud.Ref{Machine: vmName, ProviderID: w.vm.MachineProviderID, Spec: spec}
	return w
}

func eachCloud(t *testing.T, test func(t *testing.T, provider string)) {
	t.Parallel()
	for _, provider := range []string{"AWS", "GCP", "Azure"} {
		t.Run(provider, func(t *testing.T) {
			t.Parallel()
			test(t, provider)
		})
	}
}

func (w *world) connect(t *testing.T) cloud.Client {
	t.Helper()
	return must(w.driver.Connect(w.Credentials()))(t)
}

// live runs the command line of make test-live. Later flags win.
func (w *world) live(ctx context.Context, t *testing.T, more ...string) (string, error) {
	t.Helper()
	folder := t.TempDir()
	for key, value := range w.Credentials() {
		if err := os.WriteFile(filepath.Join(folder, key), slices.Concat(value, []byte("\r\n")), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var out strings.Builder
	err := conformance.Run(ctx, w.caller, slices.Concat(w.Flags(), []string{
		"--vm", vmName, "--provider-id", w.ref.ProviderID, "--credentials", folder,
		"--azure-resource-group", conformance.Cluster, "--poll=10ms", "--timeout=2m",
	}, more), &out)
	return out.String(), err
}

func (w *world) writes() (ops []string) {
	for _, call := range w.Gate().Calls() {
		if call.Write {
			ops = append(ops, call.Op)
		}
	}
	return ops
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}
