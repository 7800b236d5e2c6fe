package gcp

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/gcpsim"
)

// edited returns the Secret with one field of its credentials file set to a JSON value.
func edited(t *testing.T, secrets cloud.Secrets, field, value string) cloud.Secrets {
	t.Helper()
	key := "serviceaccount.json"
	if secrets[key] == nil {
		key = "credentialsConfig"
	}
	var fields map[string]json.RawMessage
	wantKind(t, json.Unmarshal(secrets[key], &fields), "")
	fields[field] = []byte(value)
	raw, err := json.Marshal(fields)
	wantKind(t, err, "")
	return with(secrets, key, raw)
}

func with(secrets cloud.Secrets, key string, value []byte) cloud.Secrets {
	secrets = maps.Clone(secrets)
	secrets[key] = value
	return secrets
}

func TestCredentialForms(t *testing.T) {
	f := newFixture(t, gcpsim.Options{})
	key := f.Credentials()["serviceaccount.json"]
	direct, impersonating := f.WorkloadIdentity(gcpsim.DefaultProject, false), f.WorkloadIdentity(gcpsim.DefaultProject, true)
	for name, tc := range map[string]struct {
		secrets cloud.Secrets
		want    cloud.Kind
	}{
		"Gardener's name":       {f.Credentials(), ""},
		"MCM's name wins":       {cloud.Secrets{"serviceAccountJSON": key, "serviceaccount.json": []byte("broken")}, ""},
		"saved on Windows":      {cloud.Secrets{"credentialsConfig": slices.Concat([]byte("\ufeff"), key, []byte("\r\n"))}, ""},
		"project_id wins":       {with(f.Credentials(), "projectID", []byte("other")), ""},
		"workload identity":     {direct, ""},
		"with impersonation":    {impersonating, ""},
		"a line end each":       {with(with(direct, "projectID", []byte(gcpsim.DefaultProject+"\n")), "token", slices.Concat(direct["token"], []byte("\n"))), ""},
		"impersonation missing": {edited(t, impersonating, "service_account_impersonation_url", `""`), cloud.Forbidden},
		"another key's ID":      {edited(t, f.Credentials(), "private_key_id", `"other"`), cloud.InvalidCredentials},
		"a wrong token":         {with(direct, "token", []byte("eyJwrong")), cloud.InvalidCredentials},
		"another project":       {f.NewCredentials("other-project"), cloud.IdentityMismatch},
		"a claimed project":     {with(f.WorkloadIdentity("other-project", false), "projectID", []byte(gcpsim.DefaultProject)), cloud.Forbidden},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := f.connect(tc.secrets).Read(t.Context(), f.ref)
			wantKind(t, err, tc.want)
			if err != nil && strings.Contains(err.Error(), "eyJ") {
				t.Errorf("%q holds a token", err)
			}
		})
	}
}

func TestConnect(t *testing.T) {
	f := newFixture(t, gcpsim.Options{})
	key, federated := f.Credentials(), f.WorkloadIdentity(gcpsim.DefaultProject, true)
	file := filepath.Join(t.TempDir(), "token")
	wantKind(t, os.WriteFile(file, federated["token"], 0o600), "")
	const impersonation = "service_account_impersonation_url"
	for name, tc := range map[string]struct {
		secrets cloud.Secrets
		refusal string
	}{
		"Google's token_uri":     {edited(t, key, "token_uri", `"https://oauth2.googleapis.com/token"`), ""},
		"Google's old token_uri": {edited(t, key, "token_uri", `"https://accounts.google.com/o/oauth2/token"`), ""},
		"Google's token_url":     {edited(t, federated, "token_url", `"https://sts.googleapis.com/v1/token"`), ""},
		"Google's impersonation": {edited(t, federated, impersonation, `"https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/a@b.iam.gserviceaccount.com:generateAccessToken"`), ""},
		"a project in a domain":  {edited(t, key, "project_id", `"example.com:shoots"`), ""},

		"no key":                   {nil, "serviceAccountJSON"},
		"not JSON":                 {cloud.Secrets{"serviceAccountJSON": []byte("{PRIVATE")}, "JSON"},
		"a user's credentials":     {edited(t, key, "type", `"authorized_user"`), "neither service_account"},
		"no project":               {with(federated, "projectID", nil), "projectID"},
		"a path as the project":    {edited(t, key, "project_id", `"a/../b"`), "project_id"},
		"another universe":         {edited(t, key, "universe_domain", `"example.invalid"`), "universe_domain"},
		"no private key":           {edited(t, key, "private_key", `"PRIVATE"`), "private_key"},
		"a foreign token_uri":      {edited(t, key, "token_uri", `"https://example.invalid/token"`), "token_uri"},
		"Google's without TLS":     {edited(t, key, "token_uri", `"http://oauth2.googleapis.com/token"`), "token_uri"},
		"Google's name in front":   {edited(t, key, "token_uri", `"https://oauth2.googleapis.com.example.invalid/token"`), "token_uri"},
		"a bucket at Google":       {edited(t, key, "token_uri", `"https://storage.googleapis.com/token"`), "token_uri"},
		"the endpoint as the user": {edited(t, key, "token_uri", `"`+f.URL()+`@example.invalid/token"`), "token_uri"},
		"a foreign auth_uri":       {edited(t, key, "auth_uri", `"https://example.invalid/"`), "auth_uri"},
		"a foreign token_url":      {edited(t, federated, "token_url", `"https://example.invalid/v1/token"`), "token_url"},
		"a foreign impersonation":  {edited(t, federated, impersonation, `"https://example.invalid/a:generateAccessToken"`), impersonation},
		"a token from a URL":       {edited(t, federated, "credential_source", `{"url":"`+f.URL()+`"}`), "credential_source"},
		"a token from a program":   {edited(t, federated, "credential_source", `{"executable":{"command":"true"}}`), "credential_source"},
		"a token from a file":      {with(edited(t, federated, "credential_source", `{"file":"`+file+`"}`), "token", nil), "never read"},
		"another kind of token":    {edited(t, federated, "subject_token_type", `"saml"`), "subject_token_type"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := New(f.caller, f.URL()).Connect(tc.secrets)
			if tc.refusal == "" {
				wantKind(t, err, "")
				return
			}
			wantKind(t, err, cloud.InvalidCredentials, tc.refusal)
			if strings.Contains(err.Error(), "PRIVATE") || strings.Contains(err.Error(), "example.invalid") {
				t.Errorf("%q quotes the Secret", err)
			}
		})
	}
	_, err := New(f.caller, "").Connect(key)
	wantKind(t, err, cloud.InvalidCredentials, "--gcp-endpoint")
	if ops := f.ops(); ops != nil {
		t.Errorf("Connect called %v", ops)
	}
}

func TestTokens(t *testing.T) {
	t.Run("one serves many calls", func(t *testing.T) {
		f := newFixture(t, gcpsim.Options{})
		cloud.Each(20, func(int) { _, _ = f.client.Read(t.Context(), f.ref) })
		if f.count("token") != 1 || f.count("instances.get") != 20 {
			t.Errorf("called %v", f.ops())
		}
	})
	t.Run("one near its end is renewed", func(t *testing.T) {
		f := newFixture(t, gcpsim.Options{TokenLife: tokenMargin - time.Second})
		f.read()
		f.read()
		if f.count("token") != 2 {
			t.Errorf("called %v", f.ops())
		}
	})
	t.Run("a rejected one is dropped", func(t *testing.T) {
		f := newFixture(t, gcpsim.Options{})
		f.read()
		f.ExpireTokens()
		_, err := f.client.Read(t.Context(), f.ref)
		wantKind(t, err, cloud.InvalidCredentials)
		f.read()
	})
	t.Run("a rotated key ends the old one", func(t *testing.T) {
		f := newFixture(t, gcpsim.Options{})
		fresh := f.RotateCredentials()
		_, err := f.client.Read(t.Context(), f.ref)
		wantKind(t, err, cloud.InvalidCredentials, "invalid_grant")
		f.client = f.connect(fresh)
		f.read()
	})
	t.Run("an exchange that hangs ends with its caller", func(t *testing.T) {
		f := newFixture(t, gcpsim.Options{})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		f.failNext("token", sim.Fault{After: func() { cancel(); <-t.Context().Done() }})
		_, err := f.client.Read(ctx, f.ref)
		wantKind(t, err, cloud.Transient)
		f.read()
	})
	for _, tc := range []struct {
		op       string
		fault    sim.Fault
		want     cloud.Kind
		mentions string
	}{
		{"sts.token", sim.Fault{Fail: sim.Throttle}, cloud.Throttled, ""},
		{"sts.token", sim.Fault{Fail: sim.ServerError}, cloud.Transient, ""},
		{"generateAccessToken", sim.Fault{DropReply: true}, cloud.Transient, ""},
		{"generateAccessToken", sim.Fault{Fail: sim.Deny}, cloud.Forbidden, "iam.serviceAccounts.getAccessToken"},
	} {
		t.Run(tc.op+" is "+string(tc.want), func(t *testing.T) {
			f := newFixture(t, gcpsim.Options{})
			f.failNext(tc.op, tc.fault)
			_, err := f.connect(f.WorkloadIdentity(gcpsim.DefaultProject, true)).Read(t.Context(), f.ref)
			wantKind(t, err, tc.want, tc.mentions)
		})
	}
}
