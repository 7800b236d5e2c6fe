package gcpsim

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

const (
	platformScope = "https://www.googleapis.com/auth/cloud-platform"
	computeScope  = "https://www.googleapis.com/auth/compute"
)

type accessToken struct {
	identity string
	// computes is set where the token's scopes and principal may use Compute Engine.
	computes bool
	expires  time.Time
}

func (c *Cloud) issue(identity string, computes bool) string {
	token := "ya29." + rand.Text()
	c.tokens[token] = accessToken{identity, computes, time.Now().Add(c.options.TokenLife)}
	return token
}

func (c *Cloud) bearer(r *http.Request) (accessToken, identity, bool) {
	value, isBearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	token := c.tokens[value]
	who, known := c.identities[token.identity]
	return token, who, isBearer && known && time.Now().Before(token.expires)
}

func coversCompute(scopes []string) bool {
	return slices.Contains(scopes, platformScope) || slices.Contains(scopes, computeScope)
}

// exchange serves a token service. grant returns nil to refuse.
func (c *Cloud) exchange(op string, grant func(*http.Request) object) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		fail := func(w http.ResponseWriter, failure sim.Failure) {
			switch {
			case failure == sim.Throttle:
				write(w, http.StatusTooManyRequests, object{"error": "quota_exceeded"})
			case failure == sim.ServerError:
				write(w, http.StatusServiceUnavailable, object{"error": "temporarily_unavailable"})
			case op == "generateAccessToken":
				denial("iam.serviceAccounts.getAccessToken").write(w)
			default:
				// The description quotes the request, so that tests see a driver that passes it on.
				write(w, http.StatusBadRequest, object{"error": "invalid_grant", "error_description": r.PostForm.Encode()})
			}
		}
		_ = r.ParseForm() // a broken form is refused as an empty one
		c.gate.Serve(w, sim.Call{Op: op, Auth: true}, func(w http.ResponseWriter) {
			var reply object
			c.locked(func() { reply = grant(r) })
			if reply == nil {
				fail(w, sim.Unauthorized)
				return
			}
			write(w, http.StatusOK, reply)
		}, fail)
	}
}

func (c *Cloud) granted(identity string, computes bool) object {
	return object{"access_token": c.issue(identity, computes), "token_type": "Bearer", "expires_in": int(c.options.TokenLife.Seconds())}
}

func (c *Cloud) grantForKey(r *http.Request) object {
	var header struct{ Alg, Kid string }
	var claims struct {
		Iss, Aud, Scope string
		Iat, Exp        int64
	}
	parts := strings.Split(r.PostForm.Get("assertion"), ".")
	if len(parts) != 3 || !decodePart(parts[0], &header) || !decodePart(parts[1], &claims) {
		return nil
	}
	signature, err := base64.RawURLEncoding.DecodeString(parts[2])
	digest := sha256.Sum256([]byte(parts[0] + "." + parts[1]))
	who, known := c.identities[header.Kid]
	now := time.Now().Unix()
	switch {
	case r.PostForm.Get("grant_type") != "urn:ietf:params:oauth:grant-type:jwt-bearer",
		err != nil, !known, who.federated, header.Alg != "RS256",
		rsa.VerifyPKCS1v15(&signingKey().PublicKey, crypto.SHA256, digest[:], signature) != nil,
		claims.Iss != email(who.project), claims.Aud != c.URL()+"/token",
		claims.Iat > now, claims.Exp < now, claims.Exp-claims.Iat > 3900:
		return nil
	}
	return c.granted(header.Kid, coversCompute(strings.Fields(claims.Scope)))
}

func decodePart[T any](part string, into *T) bool {
	raw, err := base64.RawURLEncoding.DecodeString(part)
	return err == nil && json.Unmarshal(raw, into) == nil
}

func (c *Cloud) grantForWorkload(r *http.Request) object {
	form := r.PostForm
	subject := form.Get("subject_token")
	who := c.identities[subject]
	if !who.federated || form.Get("grant_type") != "urn:ietf:params:oauth:grant-type:token-exchange" ||
		form.Get("audience") != audience || form.Get("subject_token_type") != jwtTokenType ||
		form.Get("requested_token_type") != "urn:ietf:params:oauth:token-type:access_token" {
		return nil
	}
	reply := c.granted(subject, !who.mustImpersonate && coversCompute(strings.Fields(form.Get("scope"))))
	reply["issued_token_type"] = form.Get("requested_token_type")
	return reply
}

func (c *Cloud) impersonate(r *http.Request) object {
	var body struct{ Scope []string }
	token, who, valid := c.bearer(r)
	if !valid || !who.mustImpersonate || json.NewDecoder(r.Body).Decode(&body) != nil ||
		r.PathValue("call") != email(who.project)+":generateAccessToken" {
		return nil
	}
	return object{
		"accessToken": c.issue(token.identity, coversCompute(body.Scope)),
		"expireTime":  time.Now().Add(c.options.TokenLife).UTC().Format(time.RFC3339),
	}
}
