package gcp

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/gcpsim"
)

func TestSlots(t *testing.T) {
	const cloudConfig, declared = "#cloud-config\nruncmd: [ls]\n", `{"key":"startup-script","value":"echo ours"},{"key":"block`
	for name, tc := range map[string]struct {
		userData string
		declare  bool
		script   []byte
		want     []string
	}{
		"a script":                       {userData: payload, want: []string{"startup-script runs=true declared=false"}},
		"a cloud-config":                 {userData: cloudConfig, want: []string{"user-data runs=false declared=false"}},
		"an empty script is no slot":     {userData: payload, script: []byte{}},
		"the class's own script":         {userData: cloudConfig, declare: true, want: []string{"user-data runs=false declared=false", "startup-script runs=true declared=true"}},
		"another than the class's claim": {cloudConfig, true, []byte(payload), []string{"user-data runs=false declared=false", "startup-script runs=true declared=false"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, gcpsim.Options{})
			spec := f.ref.Spec
			if tc.declare {
				spec = bytes.Replace(spec, []byte(`{"key":"block`), []byte(declared), 1)
			}
			f.ref = f.create("worker-2", spec, tc.userData)
			if tc.script != nil {
				f.SetUserData("worker-2", StartupScript, tc.script)
			}
			var got []string
			for _, slot := range f.read().VM().Slots {
				got = append(got, fmt.Sprintf("%s runs=%t declared=%t", slot.Name, slot.RunsAtBoot, slot.Declared))
				if want := f.Metadata("worker-2")[string(slot.Name)]; string(slot.Value) != want {
					t.Errorf("%s is %q, not %q", slot.Name, slot.Value, want)
				}
			}
			if !slices.Equal(got, tc.want) {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}

func TestAStoppedVMIsNotTerminated(t *testing.T) {
	f := newFixture(t, gcpsim.Options{})
	f.Stop(vmName)
	if status := f.read().VM().Status; status.Power != cloud.Stopped || status.LaunchedAt.IsZero() {
		t.Errorf("got %+v", status)
	}
}

func TestUnprovenVMsAreRefused(t *testing.T) {
	tags := func(tags ...string) func(*fixture) {
		return func(f *fixture) { f.Set(vmName, func(s *gcpsim.Settings) { s.Tags = tags }) }
	}
	for name, tc := range map[string]struct {
		spoil func(*fixture)
		want  cloud.Kind
	}{
		"another name":            {func(f *fixture) { f.ref.Machine = "worker-2" }, cloud.IdentityMismatch},
		"a longer cluster name":   {tags("kubernetes-io-cluster-shoot--ab", "kubernetes-io-role-node"), cloud.IdentityMismatch},
		"no role tag":             {tags("kubernetes-io-cluster-shoot--a"), cloud.IdentityMismatch},
		"no tags":                 {tags(), cloud.IdentityMismatch},
		"a class with no cluster": {func(f *fixture) { f.ref.Spec = []byte(`{"tags":["kubernetes-io-role-node"]}`) }, cloud.InvalidClass},
		"a broken class":          {func(f *fixture) { f.ref.Spec = []byte(`{"tags":{}}`) }, cloud.InvalidClass},
		"a path in the zone":      {func(f *fixture) { f.ref.ProviderID = "gce:///sandbox-project/../worker-1" }, cloud.InvalidClass},
		"another zone":            {func(f *fixture) { f.ref.ProviderID = "gce:///sandbox-project/us-east1-b/worker-1" }, cloud.NotFound},
		"deleted":                 {func(f *fixture) { f.Delete(vmName) }, cloud.NotFound},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, gcpsim.Options{})
			tc.spoil(f)
			_, err := f.client.Read(t.Context(), f.ref)
			wantKind(t, err, tc.want)
			wantKind(t, f.readAll([]cloud.Ref{f.ref})[0], tc.want)
		})
	}
}

func TestOddReplies(t *testing.T) {
	const start = `{"id":"1","name":"worker-1","tags":{"items":["kubernetes-io-cluster-shoot--a","kubernetes-io-role-node"]}`
	for name, tc := range map[string]struct {
		status int
		body   string
		want   cloud.Kind
	}{
		"no metadata is not a clean VM": {http.StatusOK, start + "}", cloud.Transient},
		"a null item":                   {http.StatusOK, start + `,"metadata":{"fingerprint":"f","items":[null]}}`, cloud.Transient},
		"an item without a value":       {http.StatusOK, start + `,"metadata":{"fingerprint":"f","items":[{"key":"startup-script"}]}}`, ""},
		"an empty object":               {http.StatusOK, "{}", cloud.Transient},
		"null":                          {http.StatusOK, "null", cloud.Transient},
		"a proxy's page":                {http.StatusOK, "<html>", cloud.Transient},
		"a gateway's error":             {http.StatusBadGateway, "<html>", cloud.Transient},
		"a redirect is not followed":    {http.StatusTemporaryRedirect, "", cloud.Refused},
		"a user's rate limit":           {http.StatusForbidden, `{"error":{"code":403,"errors":[{"reason":"userRateLimitExceeded"}]}}`, cloud.Throttled},
		"a quota in the newer shape":    {http.StatusForbidden, `{"error":{"code":403,"details":[{"@type":"type.googleapis.com/google.rpc.ErrorInfo","reason":"RATE_LIMIT_EXCEEDED"}]}}`, cloud.Throttled},
		"a disabled API":                {http.StatusForbidden, `{"error":{"code":403,"errors":[{"reason":"accessNotConfigured"}]}}`, cloud.Forbidden},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, gcpsim.Options{})
			f.answerWith(tc.status, http.Header{"Location": {f.URL() + "/compute/v1/projects/p/zones/z/instances/i"}}, tc.body)
			_, err := f.client.Read(t.Context(), f.ref)
			wantKind(t, err, tc.want)
		})
	}
}

func TestThrottling(t *testing.T) {
	t.Run("an exhausted quota is no denial, and holds up only its project", func(t *testing.T) {
		f := newFixture(t, gcpsim.Options{})
		f.ExhaustQuota(gcpsim.DefaultProject, time.Hour)
		_, err := f.client.Read(t.Context(), f.ref)
		wantKind(t, err, cloud.Throttled)

		vm, err := f.CreateIn("other-project", "worker-2", f.ref.Spec, []byte(payload))
		wantKind(t, err, "")
		f.client, f.ref.Machine, f.ref.ProviderID = f.connect(f.NewCredentials("other-project")), vm.Name, vm.MachineProviderID
		f.read()
	})
	t.Run("Retry-After is passed on", func(t *testing.T) {
		f := newFixture(t, gcpsim.Options{})
		f.answerWith(http.StatusTooManyRequests, http.Header{"Retry-After": {"42"}}, "")
		if _, err := f.client.Read(t.Context(), f.ref); cloud.RetryAfter(err) != 42*time.Second {
			t.Errorf("got %v, and a wait of %v", err, cloud.RetryAfter(err))
		}
	})
}

// readAll returns each ref's error, and checks that it is reported just once.
func (f *fixture) readAll(refs []cloud.Ref) map[int]error {
	f.t.Helper()
	var mu sync.Mutex
	results := map[int]error{}
	f.client.ReadAll(f.t.Context(), refs, func(i int, found cloud.Instance, err error) {
		mu.Lock()
		defer mu.Unlock()
		if _, twice := results[i]; twice || err == nil && string(found.VM().Slots[0].Value) != payload {
			f.t.Errorf("ref %d: reported before: %t, with %v", i, twice, found)
		}
		results[i] = err
	})
	if len(results) != len(refs) {
		f.t.Fatalf("%d results for %d refs", len(results), len(refs))
	}
	return results
}

func TestReadAllOf5000TakesUnder30Calls(t *testing.T) {
	f := newFixture(t, gcpsim.Options{})
	var refs []cloud.Ref
	for n := range 5000 {
		spec := bytes.Replace(f.ref.Spec, []byte(gcpsim.Zone), fmt.Appendf(nil, "europe-west1-%c", 'b'+n%3), 1)
		refs = append(refs, f.create(fmt.Sprint("shoot--a-", n), spec, payload))
	}
	for _, err := range f.readAll(refs) {
		wantKind(t, err, "")
	}
	if ops := f.ops(); len(ops) >= 30 {
		t.Errorf("called %v", ops)
	}
}

func TestReadAllPages(t *testing.T) {
	setUp := func(t *testing.T) (*fixture, []cloud.Ref) {
		f := newFixture(t, gcpsim.Options{MaxPage: 1})
		f.create("another-cluster-1", f.ProviderSpec("another"), payload)
		return f, []cloud.Ref{f.ref, f.create("worker-2", f.ref.Spec, payload), f.ref}
	}
	t.Run("other clusters are not listed, and a failed page is asked for again", func(t *testing.T) {
		f, refs := setUp(t)
		f.failNext("instances.list", sim.Fault{}, sim.Fault{Fail: sim.ServerError})
		for _, err := range f.readAll(refs) {
			wantKind(t, err, "")
		}
		if f.count("instances.list") != 3 {
			t.Errorf("called %v", f.ops())
		}
	})
	t.Run("a VM behind a denied page is not reported as gone", func(t *testing.T) {
		f, refs := setUp(t)
		f.failNext("instances.list", sim.Fault{}, sim.Fault{Fail: sim.Deny})
		results := f.readAll(refs)
		wantKind(t, results[0], "")
		wantKind(t, results[1], cloud.Forbidden, "compute.instances.list")
	})
}
