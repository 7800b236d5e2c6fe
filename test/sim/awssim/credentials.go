package awssim

import (
	"crypto/rand"
	"maps"
	"net/http"
	"regexp"
	"time"
)

type accessKey struct {
	account, secret string
	// The rest is set for a key from STS.
	session, webIdentity string
	expires              time.Time
}

type role struct{ account, arn string }

// Credentials implements sim.Cloud.
func (c *Cloud) Credentials() map[string][]byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.current)
}

// NewCredentials issues one more access key for an account, which sees only the VMs whose Settings name it.
func (c *Cloud) NewCredentials(account string) map[string][]byte {
	id, secret := "AKIA"+rand.Text()[:16], rand.Text()+rand.Text()[:14]
	c.mu.Lock()
	defer c.mu.Unlock()
	c.keys[id] = accessKey{account: account, secret: secret}
	return map[string][]byte{"accessKeyID": []byte(id), "secretAccessKey": []byte(secret)}
}

// WorkloadIdentity issues a new token, in the Secret that Gardener makes for it.
func (c *Cloud) WorkloadIdentity(account string) map[string][]byte {
	token, arn := "eyJ"+rand.Text()+"."+rand.Text()+"."+rand.Text(), "arn:aws:iam::"+account+":role/gardener"
	c.mu.Lock()
	defer c.mu.Unlock()
	c.roles[token] = role{account, arn}
	return map[string][]byte{
		"token":                     []byte(token),
		"roleARN":                   []byte(arn),
		"workloadIdentityTokenFile": []byte("/var/run/secrets/gardener.cloud/workload-identity/token"),
	}
}

// Revoke ends credentials that the simulator issued, and their sessions.
func (c *Cloud) Revoke(credentials map[string][]byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	token := string(credentials["token"])
	delete(c.roles, token)
	maps.DeleteFunc(c.keys, func(id string, key accessKey) bool {
		return id == string(credentials["accessKeyID"]) || token != "" && key.webIdentity == token
	})
}

// RotateCredentials revokes what Credentials returned so far, and returns what it returns from now on.
func (c *Cloud) RotateCredentials() map[string][]byte {
	old, fresh := c.Credentials(), c.NewCredentials(DefaultAccount)
	c.mu.Lock()
	c.current = maps.Clone(fresh)
	c.mu.Unlock()
	c.Revoke(old)
	return fresh
}

var sessionName = regexp.MustCompile(`^[\w+=,.@-]{2,64}$`)

func (c *Cloud) assumeRole(r *request) (reply, *apiError) {
	token := r.form.Get("WebIdentityToken")
	role, known := c.roles[token]
	switch {
	case r.form.Get("Version") != "2011-06-15" || !sessionName.MatchString(r.form.Get("RoleSessionName")):
		return nil, badRequest("ValidationError", "1 validation error detected")
	case !known:
		return nil, badRequest("InvalidIdentityToken", "The token "+token+" could not be validated")
	case role.arn != r.form.Get("RoleArn"):
		return nil, &apiError{http.StatusForbidden, "AccessDenied", "Not authorized to perform sts:AssumeRoleWithWebIdentity"}
	}
	id := "ASIA" + rand.Text()[:16]
	key := accessKey{
		account: role.account, secret: rand.Text(), session: rand.Text(),
		webIdentity: token, expires: time.Now().Add(c.options.SessionLife),
	}
	c.keys[id] = key
	type credentials struct {
		ID              string `xml:"AccessKeyId"`
		SecretAccessKey string
		SessionToken    string
		Expiration      time.Time
	}
	return struct {
		Credentials credentials `xml:"AssumeRoleWithWebIdentityResult>Credentials"`
	}{Credentials: credentials{id, key.secret, key.session, key.expires.UTC()}}, nil
}
