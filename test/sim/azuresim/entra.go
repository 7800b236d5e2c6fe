package azuresim

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

const (
	tenantID         = "7e5a1c90-3b64-4d2f-9a18-c0ffee000001"
	tokenLifetime    = time.Hour
	federationIssuer = "https://issuer.garden.invalid"
	federationTarget = "api://AzureADTokenExchange"
)

// audiences are the names by which each cloud's Resource Manager goes.
var audiences = map[string][]string{
	"AzurePublic":     {"https://management.core.windows.net", "https://management.azure.com"},
	"AzureChina":      {"https://management.core.chinacloudapi.cn", "https://management.chinacloudapi.cn"},
	"AzureGovernment": {"https://management.core.usgovcloudapi.net", "https://management.usgovcloudapi.net"},
}

// principal is an application with a role on one subscription.
type principal struct{ subscription, clientID, secret string }

type accessToken struct {
	principal *principal
	expires   time.Time
}

func (c *Cloud) addPrincipal() *principal {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := &principal{subscription: newUUID(), clientID: newUUID(), secret: newSecret()}
	c.principals[p.clientID] = p
	return p
}

// newSecret holds characters that a form must escape.
func newSecret() string { return "Sim8Q~" + rand.Text() + "+&=" }

func (c *Cloud) secretKeys(p *principal) map[string][]byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	return map[string][]byte{
		"subscriptionID": []byte(p.subscription),
		"tenantID":       []byte(tenantID),
		"clientID":       []byte(p.clientID),
		"clientSecret":   []byte(p.secret),
	}
}

// Credentials implements sim.Cloud.
func (c *Cloud) Credentials() map[string][]byte { return c.secretKeys(c.first) }

// AddSubscription returns credentials that reach a new subscription and no other. See CreateIn.
func (c *Cloud) AddSubscription() map[string][]byte { return c.secretKeys(c.addPrincipal()) }

// WorkloadIdentity returns the keys of a Gardener workload identity Secret, with a token that lasts for validFor.
func (c *Cloud) WorkloadIdentity(validFor time.Duration) map[string][]byte {
	keys := c.Credentials()
	delete(keys, "clientSecret")
	keys["workloadIdentityTokenFile"] = []byte("/var/run/secrets/gardener.cloud/workload-identity/token")
	keys["token"] = []byte(must(jwt.NewWithClaims(jwt.SigningMethodES256, jwt.RegisteredClaims{
		ID:        newUUID(),
		Issuer:    federationIssuer,
		Subject:   c.first.clientID,
		Audience:  jwt.ClaimStrings{federationTarget},
		ExpiresAt: jwt.NewNumericDate(time.Now().Add(validFor)),
	}).SignedString(c.issuerKey)))
	return keys
}

// RotateSecret replaces the secret that Credentials returns, and revokes every access token.
func (c *Cloud) RotateSecret() {
	c.mu.Lock()
	c.first.secret = newSecret()
	c.mu.Unlock()
	c.RevokeTokens()
}

// RevokeTokens makes Resource Manager refuse every access token issued so far.
func (c *Cloud) RevokeTokens() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.tokens)
}

func (c *Cloud) entra(op string, answer func(*http.Request) reply) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		parseErr := r.ParseForm()
		c.serve(w, sim.Call{Op: op, Auth: true}, func() reply {
			switch {
			case parseErr != nil:
				return entraError(http.StatusBadRequest, "invalid_request", 9002313, "The request is malformed.")
			case !strings.EqualFold(r.PathValue("tenant"), tenantID):
				return entraError(http.StatusBadRequest, "invalid_tenant", 90002, "No such tenant.")
			}
			return answer(r)
		}, entraFailure)
	}
}

func (c *Cloud) discover(*http.Request) reply {
	base := c.URL() + "/" + tenantID
	return reply{status: http.StatusOK, body: object{
		"issuer":                 base + "/v2.0",
		"authorization_endpoint": base + "/oauth2/v2.0/authorize",
		"token_endpoint":         base + "/oauth2/v2.0/token",
	}}
}

func (c *Cloud) issueToken(r *http.Request) reply {
	form := r.PostForm
	p := c.principals[strings.ToLower(form.Get("client_id"))]
	switch {
	case form.Get("grant_type") != "client_credentials":
		return entraError(http.StatusBadRequest, "unsupported_grant_type", 70003, "The grant type is not supported.")
	case p == nil:
		return entraError(http.StatusBadRequest, "unauthorized_client", 700016, "No such application in the directory.")
	case !slices.ContainsFunc(strings.Fields(form.Get("scope")), c.isOwnScope):
		return entraError(http.StatusBadRequest, "invalid_resource", 500011, "No such resource in the tenant.")
	case form.Has("client_assertion"):
		if form.Get("client_assertion_type") != "urn:ietf:params:oauth:client-assertion-type:jwt-bearer" {
			return entraError(http.StatusBadRequest, "invalid_request", 900144, "The assertion's type is missing.")
		}
		_, err := jwt.Parse(form.Get("client_assertion"), func(*jwt.Token) (any, error) { return &c.issuerKey.PublicKey, nil },
			jwt.WithValidMethods([]string{"ES256"}), jwt.WithExpirationRequired(),
			jwt.WithIssuer(federationIssuer), jwt.WithAudience(federationTarget), jwt.WithSubject(p.clientID))
		if err != nil {
			return entraError(http.StatusUnauthorized, "invalid_client", 700024, "The assertion is not valid: "+err.Error())
		}
	case form.Get("client_secret") != p.secret:
		return entraError(http.StatusUnauthorized, "invalid_client", 7000215, "The client secret is wrong.")
	}
	token := "simtoken." + rand.Text()
	c.tokens[token] = accessToken{principal: p, expires: time.Now().Add(tokenLifetime)}
	seconds := int(tokenLifetime.Seconds())
	return reply{status: http.StatusOK, body: object{
		"token_type": "Bearer", "access_token": token, "expires_in": seconds, "ext_expires_in": seconds,
	}}
}

func (c *Cloud) isOwnScope(scope string) bool {
	resource, ok := strings.CutSuffix(scope, "/.default")
	return ok && slices.Contains(audiences[c.options.CloudName], strings.TrimSuffix(resource, "/"))
}

func entraError(status int, kind string, code int, text string) reply {
	trace := newUUID()
	return reply{status: status, body: object{
		"error":             kind,
		"error_codes":       []int{code},
		"error_description": fmt.Sprintf("AADSTS%d: %s Trace ID: %s Timestamp: %s", code, text, trace, time.Now().UTC()),
		"trace_id":          trace,
	}}
}

func entraFailure(failure sim.Failure) reply {
	switch failure {
	case sim.Throttle:
		r := entraError(http.StatusTooManyRequests, "temporarily_unavailable", 90055, "The tenant is throttled.")
		r.header = map[string]string{"Retry-After": "1"}
		return r
	case sim.ServerError:
		return entraError(http.StatusServiceUnavailable, "temporarily_unavailable", 90033, "A passing error occurred.")
	default:
		return entraError(http.StatusUnauthorized, "invalid_client", 7000222, "The client secret has expired.")
	}
}
