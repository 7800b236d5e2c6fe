package gcpsim

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"sync"
)

const (
	audience     = "//iam.googleapis.com/projects/123456789/locations/global/workloadIdentityPools/gardener/providers/garden"
	jwtTokenType = "urn:ietf:params:oauth:token-type:jwt"
)

// identity is a service account's key, or a workload's token.
type identity struct {
	project string
	// federated is set for a token, and mustImpersonate where it has no rights of its own.
	federated, mustImpersonate bool
}

func email(project string) string { return "gardener@" + project + ".iam.gserviceaccount.com" }

// signingKey serves all service accounts, as a key is slow to make. Their key IDs tell them apart.
var signingKey = sync.OnceValue(func() *rsa.PrivateKey { return must(rsa.GenerateKey(rand.Reader, 2048)) })

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Credentials implements sim.Cloud.
func (c *Cloud) Credentials() (secret map[string][]byte) {
	c.locked(func() { secret = maps.Clone(c.current) })
	return secret
}

// NewCredentials issues one more service account key, with rights in that project only.
func (c *Cloud) NewCredentials(project string) map[string][]byte {
	id := rand.Text()
	c.locked(func() { c.identities[id] = identity{project: project} })
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(signingKey()))})
	return map[string][]byte{"serviceaccount.json": must(json.Marshal(map[string]string{
		"type":                        "service_account",
		"project_id":                  project,
		"private_key_id":              id,
		"private_key":                 string(key),
		"client_email":                email(project),
		"client_id":                   "123456789",
		"token_uri":                   c.URL() + "/token",
		"auth_uri":                    "https://accounts.google.com/o/oauth2/auth",
		"auth_provider_x509_cert_url": "https://www.googleapis.com/oauth2/v1/certs",
		"universe_domain":             "googleapis.com",
	}))}
}

// WorkloadIdentity issues a new token, in the Secret that Gardener makes for it.
func (c *Cloud) WorkloadIdentity(project string, impersonate bool) map[string][]byte {
	token := "eyJ" + rand.Text() + "." + rand.Text() + "." + rand.Text()
	c.locked(func() { c.identities[token] = identity{project, true, impersonate} })
	var impersonation string
	if impersonate {
		impersonation = fmt.Sprintf(`"service_account_impersonation_url":"%s/v1/projects/-/serviceAccounts/%s:generateAccessToken",`, c.URL(), email(project))
	}
	config := fmt.Appendf(nil, `{"type":"external_account","universe_domain":"googleapis.com","audience":%q,"subject_token_type":%q,"token_url":%q,%s`+
		`"credential_source":{"file":"/var/run/secrets/gardener.cloud/workload-identity/token","format":{"type":"text"}}}`,
		audience, jwtTokenType, c.URL()+"/v1/token", impersonation)
	return map[string][]byte{"credentialsConfig": config, "projectID": []byte(project), "token": []byte(token)}
}

// Revoke ends credentials that the simulator issued, and their access tokens.
func (c *Cloud) Revoke(credentials map[string][]byte) {
	var key struct {
		ID string `json:"private_key_id"`
	}
	if json.Unmarshal(credentials["serviceaccount.json"], &key) != nil {
		key.ID = string(credentials["token"])
	}
	c.locked(func() { delete(c.identities, key.ID) })
}

// RotateCredentials revokes what Credentials returned so far, and returns what it returns from now on.
func (c *Cloud) RotateCredentials() map[string][]byte {
	c.Revoke(c.Credentials())
	fresh := c.NewCredentials(DefaultProject)
	c.locked(func() { c.current = maps.Clone(fresh) })
	return fresh
}

// ExpireTokens ends every access token before its time.
func (c *Cloud) ExpireTokens() { c.locked(func() { clear(c.tokens) }) }
