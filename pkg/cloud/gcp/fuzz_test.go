package gcp

import (
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

func FuzzRef(f *testing.F) {
	const spec = `{"tags":["kubernetes-io-cluster-a"],"metadata":[{"key":"k","value":null}]}`
	for _, id := range []string{"gce:///p/z/m", "gce://p/z/m", "gce:///example.com:p/z/m", "gce:///p/../m", "gce:///p/z/m?alt=x", ""} {
		f.Add(id, spec)
	}
	f.Add("gce:///p/z/m", "null")
	f.Fuzz(func(t *testing.T, id, spec string) {
		got, err := parseRef(cloud.Ref{Machine: "m", ProviderID: id, Spec: []byte(spec)}, "p")
		if err != nil {
			if kind := cloud.KindOf(err); kind != cloud.InvalidClass && kind != cloud.IdentityMismatch {
				t.Errorf("got %s", kind)
			}
			return
		}
		if where := "/p/" + got.zone + "/m"; !strings.HasSuffix(id, where) || path.Clean(where) != where || url.PathEscape(got.zone) != got.zone || len(got.Tags) == 0 {
			t.Errorf("%q gave %+v", id, got)
		}
	})
}

func FuzzCredentials(f *testing.F) {
	f.Add(`{"type":"service_account","project_id":"p","client_email":"e","private_key":"-----BEGIN X-----\n-----END X-----"}`)
	f.Add(`{"type":"external_account","audience":"a","subject_token_type":"` + jwtTokenType + `"}`)
	f.Add(`{"type":"external_account","credential_source":7}`)
	f.Add(`null`)
	f.Fuzz(func(t *testing.T, file string) {
		got, err := parseCredentials(cloud.Secrets{"credentialsConfig": []byte(file), "projectID": []byte("p"), "token": []byte("t")}, "")
		if err != nil {
			wantKind(t, err, cloud.InvalidCredentials)
		} else if got.source == nil || got.project == "" || strings.ContainsAny(got.project, "/?#%") {
			t.Errorf("got the project %q", got.project)
		}
	})
}

func FuzzCredentialURL(f *testing.F) {
	for _, address := range []string{
		"https://oauth2.googleapis.com/token", "https://sts.googleapis.com/v1/token", "https://private.example/token",
		"https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/a%40b:generateAccessToken",
		"https://private.example@example.invalid/", "https://private.example:8443/", "//private.example", "http://private.example",
	} {
		f.Add(address)
	}
	allowed := map[string]bool{
		"private.example": true, "oauth2.googleapis.com": true, "accounts.google.com": true,
		"www.googleapis.com": true, "sts.googleapis.com": true, "iamcredentials.googleapis.com": true,
	}
	f.Fuzz(func(t *testing.T, address string) {
		for _, c := range []config{{TokenURI: address}, {TokenURL: address}, {ImpersonationURL: address}} {
			if address == "" || c.foreignURL("https://private.example") != "" {
				continue
			}
			if u, err := url.Parse(address); err != nil || u.Scheme != "https" || !allowed[strings.ToLower(u.Host)] {
				t.Errorf("%q was allowed", address)
			}
		}
	})
}
