package azuresim

import (
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"testing"
)

// The driver's tests cover what a correct client sees. These show that a wrong one is refused.
func TestWrongRequestsAreRefused(t *testing.T) {
	c := Start(Options{CloudName: "AzureChina", RateLimits: true})
	defer c.Close()
	vm, err := c.Create("node", c.ProviderSpec("cluster"), []byte("payload"))
	if err != nil {
		t.Fatal(err)
	}
	token := signIn(t, c)
	resource := c.URL() + strings.TrimPrefix(vm.NodeProviderID, "azure://")
	versioned := resource + "?api-version=2024-03-01"
	_, accepted := send(t, c, token, http.MethodPatch, versioned, `{}`)
	unsigned, _, _ := strings.Cut(accepted.Get("Azure-AsyncOperation"), "&s=")

	for _, test := range []struct{ name, token, method, url, body, want string }{
		{"made-up token", "x", "GET", versioned, "", "InvalidAuthenticationToken"},
		{"no version", token, "GET", resource, "", "MissingApiVersionParameter"},
		{"version too new for the cloud", token, "GET", resource + "?api-version=2026-04-01", "", "NoRegisteredProviderFound"},
		{"two expansions", token, "GET", versioned + "&$expand=userData,instanceView", "", "InvalidParameter"},
		{"customData patched", token, "PATCH", versioned, `{"properties":{"osProfile":{"customData":""}}}`, "PropertyChangeNotAllowed"},
		{"customData put", token, "PUT", versioned, `{"properties":{"osProfile":{"customData":"eA=="}}}`, "PropertyChangeNotAllowed"},
		{"userData not base64", token, "PATCH", versioned, `{"properties":{"userData":"#!"}}`, "InvalidParameter"},
		{"userData too long", token, "PATCH", versioned, `{"properties":{"userData":"` + strings.Repeat("A", maxEncodedUserData+4) + `"}}`, "InvalidParameter"},
		{"poll without its signature", token, "GET", unsigned, "", "InvalidAsyncOperationSignature"},
		{"script that is not confined", token, "POST", resource + "/runCommand?api-version=2024-03-01", `{"commandId":"RunShellScript","script":["true"]}`, "SimulatorRefusedScript"},
	} {
		t.Run(test.name, func(t *testing.T) {
			if code, _ := send(t, c, test.token, test.method, test.url, test.body); code != test.want {
				t.Errorf("got %q, want %q", code, test.want)
			}
		})
	}

	t.Run("too many reads", func(t *testing.T) {
		for range 2 * gets.burst {
			if _, header := send(t, c, token, http.MethodGet, versioned, ""); header.Get("Retry-After") != "" {
				return
			}
		}
		t.Error("no read was throttled")
	})
}

func signIn(t *testing.T, c *Cloud) string {
	t.Helper()
	reply, err := c.HTTPClient().PostForm(c.URL()+"/"+tenantID+"/oauth2/v2.0/token", url.Values{
		"grant_type": {"client_credentials"}, "client_id": {c.first.clientID}, "client_secret": {c.first.secret},
		"scope": {"https://management.chinacloudapi.cn/.default"},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = reply.Body.Close() }()
	var body struct {
		Token string `json:"access_token"`
	}
	if err := json.NewDecoder(reply.Body).Decode(&body); err != nil {
		t.Fatal(err)
	}
	return body.Token
}

func send(t *testing.T, c *Cloud, token, method, url, body string) (code string, header http.Header) {
	t.Helper()
	request := must(http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body)))
	request.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}}
	reply, err := c.HTTPClient().Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = reply.Body.Close() }()
	var failure struct{ Error struct{ Code string } }
	if err := json.NewDecoder(reply.Body).Decode(&failure); err != nil {
		t.Fatal(err)
	}
	return failure.Error.Code, reply.Header
}
