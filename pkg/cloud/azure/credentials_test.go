package azure

import (
	"bytes"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/azuresim"
)

func with(secrets cloud.Secrets, key, content string) cloud.Secrets {
	secrets[key] = []byte(content)
	return secrets
}

func TestEveryFormOfCredentialsSignsIn(t *testing.T) {
	f := newFixture(t, azuresim.Options{})
	plain := f.Credentials()
	padded := cloud.Secrets{}
	for key, content := range plain {
		padded[key] = []byte(" " + string(content) + "\r\n")
	}
	for name, secrets := range map[string]cloud.Secrets{
		"Gardener's keys": plain,
		"MCM's keys": {
			"azureSubscriptionId": plain["subscriptionID"], "azureTenantId": plain["tenantID"],
			"azureClientId": plain["clientID"], "azureClientSecret": plain["clientSecret"],
		},
		"both, where Gardener's win":  with(f.Credentials(), "azureClientSecret", "stale"),
		"spaces and CRLF":             padded,
		"upper case":                  with(f.Credentials(), "tenantID", strings.ToUpper(string(plain["tenantID"]))),
		"workload identity":           f.WorkloadIdentity(time.Hour),
		"secret beside another token": with(f.Credentials(), "token", "unrelated"),
	} {
		t.Run(name, func(t *testing.T) {
			client, err := f.driver.Connect(secrets)
			if err == nil {
				_, err = client.Read(t.Context(), f.ref)
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
}

func TestMalformedCredentialsAreRefusedWithoutACall(t *testing.T) {
	f := newFixture(t, azuresim.Options{})
	file := filepath.Join(t.TempDir(), "token")
	f.must(os.WriteFile(file, f.WorkloadIdentity(time.Hour)["token"], 0o600))
	for _, test := range []struct {
		name, text string
		secrets    cloud.Secrets
	}{
		{"no keys", "subscriptionID", nil},
		{"secret under the wrong key", "subscriptionID", with(f.Credentials(), "subscriptionID", canary)},
		{"tenant that is a path", "tenantID", with(f.Credentials(), "tenantID", "a.b/../"+canary)},
		{"no client", "clientID", with(f.Credentials(), "clientID", " ")},
		{"no secret", "clientSecret", with(f.Credentials(), "clientSecret", "")},
		{"secret and file", "remove one", with(f.Credentials(), "workloadIdentityTokenFile", file)},
		{"file with a good token", "never read", with(with(f.WorkloadIdentity(time.Hour), "token", ""), "workloadIdentityTokenFile", file)},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, err := f.driver.Connect(test.secrets)
			wantError(t, err, cloud.InvalidCredentials, test.text)
		})
	}
	if calls := f.Gate().Calls(); len(calls) > 0 {
		t.Errorf("made calls: %v", calls)
	}
}

func TestARefusedSignInSaysWhy(t *testing.T) {
	const unknown = "00000000-0000-0000-0000-000000000000"
	set := func(key, content string) func(*fixture) {
		return func(f *fixture) { f.connect(with(f.Credentials(), key, content)) }
	}
	fail := func(failure sim.Failure) func(*fixture) {
		return func(f *fixture) { f.inject(azuresim.OpToken, sim.Fault{Fail: failure}) }
	}
	for _, test := range []struct {
		name    string
		arrange func(*fixture)
		kind    cloud.Kind
		text    string
	}{
		{"wrong secret", set("clientSecret", canary), cloud.InvalidCredentials, "secret is wrong"},
		{"unknown client", set("clientID", unknown), cloud.InvalidCredentials, "no such client"},
		{"unknown tenant", set("tenantID", unknown), cloud.InvalidCredentials, "no such tenant"},
		{"unknown subscription", set("subscriptionID", unknown), cloud.InvalidCredentials, "SubscriptionNotFound"},
		{"expired token", func(f *fixture) { f.connect(f.WorkloadIdentity(-time.Hour)) }, cloud.InvalidCredentials, "expired"},
		{"token of another issuer", func(f *fixture) {
			other := newFixture(f.t, azuresim.Options{}).WorkloadIdentity(time.Hour)
			f.connect(with(f.WorkloadIdentity(time.Hour), "token", string(other["token"])))
		}, cloud.InvalidCredentials, "not valid"},
		{"throttled", fail(sim.Throttle), cloud.Throttled, "Entra"},
		{"outage", fail(sim.ServerError), cloud.Transient, "Entra"},
		{"reply with no token", func(f *fixture) { f.answer("/token", http.StatusOK, "{}") }, cloud.Transient, "Entra"},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := newFixture(t, azuresim.Options{})
			test.arrange(f)
			wantError(t, f.tryRead(), test.kind, test.text)
		})
	}
}

func TestARevokedTokenIsReplacedByTheNextCall(t *testing.T) {
	f := newFixture(t, azuresim.Options{})
	f.must(f.tryRead())
	f.RevokeTokens()
	wantError(t, f.tryRead(), cloud.InvalidCredentials, "InvalidAuthenticationToken")
	f.must(f.tryRead())
}

// recorder notes the hosts of requests and sends none.
type recorder []string

func (r *recorder) RoundTrip(request *http.Request) (*http.Response, error) {
	*r = append(*r, request.URL.Host)
	return nil, http.ErrNotSupported
}

func TestEachCloudHasItsOwnHosts(t *testing.T) {
	f := newFixture(t, azuresim.Options{})
	for name, want := range map[string]string{
		"":                "login.microsoftonline.com management.azure.com",
		"AzureChina":      "login.chinacloudapi.cn management.chinacloudapi.cn",
		"AZUREGOVERNMENT": "login.microsoftonline.us management.usgovcloudapi.net",
	} {
		var hosts recorder
		caller := cloud.NewCaller(0, nil)
		caller.HTTP.Transport = &hosts
		connected, err := New(caller, "", "").Connect(f.Credentials())
		f.must(err)
		ref := f.ref
		ref.Spec = bytes.ReplaceAll(ref.Spec, []byte("AzurePublic"), []byte(name))
		_, err = connected.Read(t.Context(), ref)
		wantError(t, err, cloud.Transient, "no answer")
		for _, s := range connected.(*client).sessions {
			hosts = append(hosts, s.endpoint.Host)
		}
		if got := strings.Join(hosts, " "); got != want {
			t.Errorf("%q: got %s, want %s", name, got, want)
		}
	}
}

func TestAnEndpointWithoutTLSIsRefused(t *testing.T) {
	f := newFixture(t, azuresim.Options{})
	f.driver = New(cloud.NewCaller(0, nil), strings.Replace(f.URL(), "https", "http", 1), f.URL())
	f.connect(f.Credentials())
	wantError(t, f.tryRead(), cloud.Refused, "--azure-endpoint")
}

// The SDK reads some variables as the process starts, so this runs other tests in a child.
// Their fixture fails a request for any host but the simulator's, without sending it.
func TestTheEnvironmentHasNoSay(t *testing.T) {
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^(TestEveryFormOfCredentialsSignsIn|TestEachCloudHasItsOwnHosts)$")
	child.Env = append(os.Environ(), "AZURE_SDK_GO_LOGGING=all", "AZURE_AUTHORITY_HOST=https://authority.invalid",
		"AZURE_REGIONAL_AUTHORITY_NAME=westus", "MSAL_FORCE_REGION=westus", "AZURE_CLIENT_SECRET=wrong")
	output, err := child.CombinedOutput()
	if err != nil || !bytes.Contains(output, []byte("--- PASS")) || bytes.Contains(output, []byte("/subscriptions/")) {
		t.Errorf("%v:\n%s", err, output)
	}
}
