package aws

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

func TestCredentialForms(t *testing.T) {
	f := newFixture(t, awssim.Options{})
	id, secret, wrong := f.Credentials()["accessKeyID"], f.Credentials()["secretAccessKey"], []byte("wrong")
	federated := f.WorkloadIdentity(awssim.DefaultAccount)
	with := func(key string, value []byte) cloud.Secrets {
		secrets := f.WorkloadIdentity(awssim.DefaultAccount)
		secrets[key] = value
		return secrets
	}
	for name, tc := range map[string]struct {
		secrets cloud.Secrets
		want    cloud.Kind
	}{
		"Gardener's names":     {f.Credentials(), ""},
		"MCM's names win":      {cloud.Secrets{"providerAccessKeyId": id, "providerSecretAccessKey": secret, "accessKeyID": wrong, "secretAccessKey": wrong}, ""},
		"mixed, with line end": {cloud.Secrets{"providerAccessKeyId": slices.Concat([]byte(" "), id), "secretAccessKey": slices.Concat(secret, []byte("\r\n"))}, ""},
		"workload identity":    {federated, ""},
		"token wins over key":  {with("accessKeyID", wrong), ""},
		"wrong secret":         {cloud.Secrets{"accessKeyID": id, "secretAccessKey": wrong}, cloud.InvalidCredentials},
		"wrong token":          {with("token", []byte("wrong.token")), cloud.InvalidCredentials},
		"wrong role":           {with("roleARN", []byte("arn:aws:iam::111122223333:role/other")), cloud.InvalidCredentials},
		"another account":      {f.NewCredentials("999999999999"), cloud.NotFound},
	} {
		t.Run(name, func(t *testing.T) {
			c := f.connect(tc.secrets)
			_, err := c.Read(t.Context(), f.ref)
			wantKind(t, err, tc.want)
			for key, value := range tc.secrets {
				if shown := fmt.Sprint(err, c.credentials.account); strings.Contains(shown, string(value)) {
					t.Errorf("%q holds the value of %s", shown, key)
				}
			}
		})
	}
}

func TestIncompleteCredentialsNeverFallBack(t *testing.T) {
	f := newFixture(t, awssim.Options{})
	federated := f.WorkloadIdentity(awssim.DefaultAccount)
	file := filepath.Join(t.TempDir(), "token")
	wantKind(t, os.WriteFile(file, federated["token"], 0o600), "")
	t.Setenv("AWS_ACCESS_KEY_ID", string(f.Credentials()["accessKeyID"]))
	t.Setenv("AWS_SECRET_ACCESS_KEY", string(f.Credentials()["secretAccessKey"]))
	for name, tc := range map[string]struct {
		secrets cloud.Secrets
		want    string
	}{
		"nothing":              {nil, "accessKeyID"},
		"no secret":            {cloud.Secrets{"accessKeyID": []byte("AKIA1")}, "secretAccessKey"},
		"an empty first key":   {cloud.Secrets{"providerAccessKeyId": nil, "accessKeyID": []byte("AKIA1"), "secretAccessKey": []byte("s")}, "providerAccessKeyId"},
		"a line in the key ID": {cloud.Secrets{"accessKeyID": []byte("A\nB"), "secretAccessKey": []byte("s")}, "access key ID"},
		"only a token file":    {cloud.Secrets{"workloadIdentityTokenFile": []byte(file), "roleARN": federated["roleARN"]}, "never read"},
		"no role":              {cloud.Secrets{"workloadIdentityTokenFile": []byte(file), "token": federated["token"]}, "roleARN"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := New(f.caller, f.URL()).Connect(tc.secrets)
			wantKind(t, err, cloud.InvalidCredentials, tc.want)
		})
	}
}

func TestSessions(t *testing.T) {
	federated := func(t *testing.T, options awssim.Options) (*fixture, cloud.Secrets) {
		f := newFixture(t, options)
		secrets := f.WorkloadIdentity(awssim.DefaultAccount)
		f.client = f.connect(secrets)
		return f, secrets
	}
	t.Run("one serves many calls", func(t *testing.T) {
		f, _ := federated(t, awssim.Options{})
		cloud.Each(20, func(int) { _, _ = f.client.Read(t.Context(), f.ref) })
		if exchanges, reads := f.count(assumeRole), f.count("DescribeInstanceAttribute"); exchanges != 1 || reads != 20 {
			t.Errorf("%d exchanges for %d reads", exchanges, reads)
		}
	})
	t.Run("one near its end is renewed", func(t *testing.T) {
		f, _ := federated(t, awssim.Options{SessionLife: sessionMargin - time.Minute})
		f.await(cloud.Running)
		f.await(cloud.Running)
		if n := f.count(assumeRole); n != 2 {
			t.Errorf("%d exchanges", n)
		}
	})
	t.Run("a rejected one is dropped", func(t *testing.T) {
		f, _ := federated(t, awssim.Options{})
		restore := f.fail("StartInstances", sim.Fault{Fail: sim.Unauthorized})
		wantKind(t, f.client.Start(t.Context(), f.ref.ProviderID), cloud.InvalidCredentials)
		restore()
		wantKind(t, f.client.Start(t.Context(), f.ref.ProviderID), "")
		if n := f.count(assumeRole); n != 2 {
			t.Errorf("%d exchanges", n)
		}
	})
	t.Run("a revoked token is invalid", func(t *testing.T) {
		f, secrets := federated(t, awssim.Options{})
		f.read()
		f.Revoke(secrets)
		wantKind(t, f.client.Start(t.Context(), f.ref.ProviderID), cloud.InvalidCredentials, "AuthFailure")
		wantKind(t, f.client.Start(t.Context(), f.ref.ProviderID), cloud.InvalidCredentials, "InvalidIdentityToken")
	})
	for failure, want := range map[sim.Failure]cloud.Kind{
		sim.Throttle: cloud.Throttled, sim.ServerError: cloud.Transient, sim.Deny: cloud.InvalidCredentials, sim.Refuse: cloud.InvalidCredentials,
	} {
		t.Run("STS answers "+string(failure), func(t *testing.T) {
			f, secrets := federated(t, awssim.Options{})
			f.fail(assumeRole, sim.Fault{Fail: failure})
			err := f.client.Stop(t.Context(), f.ref.ProviderID)
			wantKind(t, err, want)
			if strings.Contains(err.Error(), string(secrets["token"])) || len(f.Gate().Calls()) != 1 {
				t.Errorf("got %q after %v", err, f.Gate().Calls())
			}
		})
	}
}

// hostRecorder notes where a request would go, and sends nothing.
type hostRecorder struct{ host string }

func (h *hostRecorder) RoundTrip(r *http.Request) (*http.Response, error) {
	h.host = r.URL.Scheme + "://" + r.URL.Host
	return nil, http.ErrNotSupported
}

func TestRegionPicksThePartition(t *testing.T) {
	f := newFixture(t, awssim.Options{})
	t.Setenv("AWS_ENDPOINT_URL", f.URL())
	t.Setenv("AWS_USE_FIPS_ENDPOINT", "true")
	for region, domain := range map[string]string{
		"eu-west-1": "amazonaws.com", "cn-north-1": "amazonaws.com.cn", "us-gov-west-1": "amazonaws.com",
		"eusc-de-east-1": "amazonaws.eu", "us-iso-east-1": "c2s.ic.gov",
	} {
		for service, secrets := range map[string]cloud.Secrets{"ec2": f.Credentials(), "sts": f.WorkloadIdentity(awssim.DefaultAccount)} {
			recorder, caller := &hostRecorder{}, cloud.NewCaller(0, nil)
			caller.HTTP.Transport = recorder
			c, err := New(caller, "").Connect(secrets)
			wantKind(t, err, "")
			_, err = c.(cloud.Switch).Status(t.Context(), "aws:///"+region+"/i-0123456789abcdef0")
			wantKind(t, err, cloud.Transient)
			if want := "https://" + service + "." + region + "." + domain; recorder.host != want {
				t.Errorf("got %s, want %s", recorder.host, want)
			}
		}
	}
}
