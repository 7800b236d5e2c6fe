package aws

import (
	"net/url"
	"strings"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

func TestSameInstance(t *testing.T) {
	ref := cloud.Ref{ProviderID: "aws:///eu-west-1/i-0123456789abcdef0"}
	for id, want := range map[string]bool{
		"aws:///eu-west-1a/i-0123456789abcdef0":       true,
		"aws:///us-west-2-lax-1a/i-0123456789abcdef0": true,
		"aws:////i-0123456789abcdef0":                 true,
		"aws:///i-0123456789abcdef0":                  true,
		"aws:///eu-west-1a/i-0123456789abcdef":        false,
		"gce:///eu-west-1a/i-0123456789abcdef0":       false,
	} {
		if got := (&driver{}).SameInstance(ref, id); got != want {
			t.Errorf("SameInstance(%q) = %t", id, got)
		}
	}
}

func FuzzRef(f *testing.F) {
	const spec = `{"tags":{"kubernetes.io/cluster/a":"1"}}`
	for _, id := range []string{"aws:///eu-west-1/i-01234567", "aws:///eusc-de-east-1/i-0123456789abcdef0", "aws:///a.b/i-01234567", "aws:////i-01234567", ""} {
		f.Add(id, spec)
	}
	f.Add("aws:///eu-west-1/i-01234567", "null")
	f.Fuzz(func(t *testing.T, id, spec string) {
		got, err := parseRef(cloud.Ref{Machine: "m", ProviderID: id, Spec: []byte(spec)})
		if err != nil {
			wantKind(t, err, cloud.InvalidClass)
			return
		}
		if id != "aws:///"+got.region+"/"+got.id || url.QueryEscape(got.region) != got.region || strings.Contains(got.region, ".") {
			t.Errorf("%q gave %+v", id, got)
		}
		if len(got.tagKeys) == 0 || got.prove(nil) == nil {
			t.Errorf("%q proves nothing", spec)
		}
	})
}

func FuzzCredentials(f *testing.F) {
	f.Add("AKIA1", "secret", "", "", false)
	f.Add("", "", "arn:aws-cn:iam::111122223333:role/a/b", "token\n", true)
	f.Add("AKIA1", "secret", "role", "", true)
	f.Fuzz(func(t *testing.T, keyID, secret, role, token string, federated bool) {
		secrets := cloud.Secrets{"accessKeyID": []byte(keyID), "secretAccessKey": []byte(secret), "roleARN": []byte(role), "token": []byte(token)}
		if federated {
			secrets["workloadIdentityTokenFile"] = nil
		}
		got, err := parseCredentials(secrets)
		if err != nil {
			wantKind(t, err, cloud.InvalidCredentials)
			return
		}
		if got.account == "" || federated != (got.role != "" && got.token != "") || federated == (got.keyID != "" && got.secret != "") {
			t.Errorf("got %+v", got)
		}
	})
}
