package azure

import (
	"encoding/json"
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

func FuzzParseRef(f *testing.F) {
	const spec = `{"resourceGroup":"rg","tags":{"kubernetes.io-cluster-c":"1"}}`
	f.Add("azure:///westeurope/vm", spec)
	f.Add("azure:///westeurope/..", spec)
	f.Add("azure:///West Europe/vm?x", spec)
	f.Add("azure:///l/vm", strings.Replace(spec, "rg", "..", 1))
	f.Add("azure:///l/vm", "null")
	f.Fuzz(func(t *testing.T, providerID, spec string) {
		found, err := parseRef(cloud.Ref{ProviderID: providerID, Spec: []byte(spec)})
		if err != nil {
			if cloud.KindOf(err) != cloud.InvalidClass {
				t.Fatalf("got %s", cloud.KindOf(err))
			}
			return
		}
		if p := "/" + found.group + "/" + found.name; path.Clean(p) != p || strings.Count(p, "/") != 2 || strings.ContainsAny(p, "?#%") || len(found.tags) == 0 {
			t.Fatalf("accepted %+v", found)
		}
	})
}

func FuzzParseCredentials(f *testing.F) {
	const id = "7e5a1c90-3b64-4d2f-9a18-c0ffee000001"
	f.Add(id, id, "secret", "")
	f.Add(id, "Example.onmicrosoft.com\n", "", "token")
	f.Add(id+"/x", id, "secret", "token")
	f.Add(id, "a.b@host/..", "secret", "")
	f.Fuzz(func(t *testing.T, subscription, tenant, secret, token string) {
		c, err := parseCredentials(cloud.Secrets{
			"subscriptionID": []byte(subscription), "tenantID": []byte(tenant), "clientID": []byte("c"),
			"clientSecret": []byte(secret), "token": []byte(token),
		})
		if parts := c.subscription + c.tenant; err == nil && (url.QueryEscape(parts) != parts || (c.secret == "") == (c.assertion == "")) {
			t.Fatalf("accepted %+v", c)
		}
	})
}

func FuzzVerdict(f *testing.F) {
	f.Add(`{"value":[{"message":"Enable succeeded: \n[stdout]\n` + confirmedLine + `\n\n[stderr]\n"}]}`)
	f.Add(`{"value":[{"message":"[stderr][stdout]"}]}`)
	f.Add(`{"value":[null]}`)
	f.Fuzz(func(t *testing.T, body string) {
		var output commandOutput
		if json.Unmarshal([]byte(body), &output) == nil && output.verdict() == nil && !strings.Contains(output.Value[0].Message, confirmedLine) {
			t.Fatal("confirmed without the script's line")
		}
	})
}

func FuzzIsOwnURL(f *testing.F) {
	for _, seed := range []string{
		"https://arm.invalid/x?s=1", "https://ARM.invalid:443/", "https://arm.invalid:444/", "http://arm.invalid/",
		"https://arm.invalid@other.invalid/", "https://arm.invalid.other.invalid/", "//arm.invalid",
	} {
		f.Add(seed)
	}
	s := &session{endpoint: &url.URL{Host: "arm.invalid"}}
	f.Fuzz(func(t *testing.T, raw string) {
		rest, ok := strings.CutPrefix(strings.ToLower(raw), "https://arm.invalid")
		rest = strings.TrimPrefix(rest, ":443")
		if s.isOwnURL(raw) && (!ok || rest != "" && !strings.ContainsAny(rest[:1], "/?#")) {
			t.Fatal("accepted another host")
		}
	})
}
