package awssim

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
)

const maxSkew = 15 * time.Minute

var (
	authorization = regexp.MustCompile(
		`^AWS4-HMAC-SHA256 Credential=(\w+)/(\d{8}/([a-z0-9-]+)/ec2/aws4_request), ?SignedHeaders=([a-z0-9;-]+), ?Signature=([0-9a-f]{64})$`)

	errAuthFailure = &apiError{http.StatusUnauthorized, "AuthFailure", "AWS was not able to validate the provided access credentials"}
	errExpired     = badRequest("RequestExpired", "Request has expired.")
)

// authenticate checks the Signature Version 4 of a request, and notes its account and region.
func (c *Cloud) authenticate(r *request) *apiError {
	parts := authorization.FindStringSubmatch(r.http.Header.Get("Authorization"))
	if parts == nil {
		return errAuthFailure
	}
	id, scope, region, signed, signature := parts[1], parts[2], parts[3], strings.Split(parts[4], ";"), parts[5]
	key, known := c.keys[id]
	date := r.http.Header.Get("X-Amz-Date")
	at, err := time.Parse("20060102T150405Z", date)
	switch {
	case !known, err != nil, date[:8] != scope[:8], !slices.Contains(signed, "host"),
		key.session != r.http.Header.Get("X-Amz-Security-Token"),
		signature != sign(key.secret, date, scope, canonical(r, signed)):
		return errAuthFailure
	case time.Since(at).Abs() > maxSkew, key.session != "" && time.Now().After(key.expires):
		return errExpired
	}
	r.account, r.region = key.account, region
	return nil
}

func canonical(r *request, signed []string) string {
	lines := []string{r.http.Method, r.http.URL.EscapedPath(), r.http.URL.RawQuery}
	for _, name := range signed {
		value := strings.Join(r.http.Header.Values(name), ",")
		if name == "host" {
			value = r.http.Host
		}
		lines = append(lines, name+":"+strings.Join(strings.Fields(value), " "))
	}
	return strings.Join(append(lines, "", strings.Join(signed, ";"), fmt.Sprintf("%x", sha256.Sum256(r.body))), "\n")
}

func sign(secret, date, scope, canonicalRequest string) string {
	toSign := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", date, scope, sha256.Sum256([]byte(canonicalRequest)))
	key := []byte("AWS4" + secret)
	for _, step := range append(strings.Split(scope, "/"), toSign) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(step))
		key = mac.Sum(nil)
	}
	return fmt.Sprintf("%x", key)
}
