package gcp

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net/url"
	"regexp"
	"strings"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google/externalaccount"
	"golang.org/x/oauth2/jwt"
	"google.golang.org/api/compute/v1"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const jwtTokenType = "urn:ietf:params:oauth:token-type:jwt"

// The URLs that get called are matched whole, since anyone can own a path on some of Google's hosts.
var (
	keyTokenURL      = regexp.MustCompile(`^https://(oauth2\.googleapis\.com|accounts\.google\.com/o/oauth2|www\.googleapis\.com/oauth2/v[34])/token$`)
	stsURL           = regexp.MustCompile(`^https://sts\.googleapis\.com/v1/token$`)
	impersonationURL = regexp.MustCompile(`^https://iamcredentials\.googleapis\.com/v1/projects/-/serviceAccounts/([\w.@-]|%40)+:generateAccessToken$`)
	uncalledURL      = regexp.MustCompile(`^https://[a-z0-9.-]+\.google(apis)?\.com/`)
)

type credentials struct {
	project string
	// source makes its requests with the HTTP client in the context.
	source func(context.Context) (oauth2.TokenSource, error)
}

// config is Google's credentials file.
type config struct {
	Type     string `json:"type"`
	Project  string `json:"project_id"`
	Universe string `json:"universe_domain"`

	Email           string `json:"client_email"`
	KeyID           string `json:"private_key_id"`
	Key             string `json:"private_key"`
	TokenURI        string `json:"token_uri"`
	AuthURI         string `json:"auth_uri"`
	ProviderCertURL string `json:"auth_provider_x509_cert_url"`
	ClientCertURL   string `json:"client_x509_cert_url"`

	Audience         string `json:"audience"`
	SubjectTokenType string `json:"subject_token_type"`
	TokenURL         string `json:"token_url"`
	TokenInfoURL     string `json:"token_info_url"`
	ImpersonationURL string `json:"service_account_impersonation_url"`
	Source           struct {
		URL        string    `json:"url"`
		Executable *struct{} `json:"executable"`
	} `json:"credential_source"`
}

func invalid(format string, args ...any) (credentials, error) {
	return credentials{}, cloud.Errorf(cloud.InvalidCredentials, format, args...)
}

// parseCredentials takes the keys in the order of MCM's provider. Its errors quote no value.
func parseCredentials(secrets cloud.Secrets, endpoint string) (credentials, error) {
	for _, key := range []string{"serviceAccountJSON", "serviceaccount.json", "credentialsConfig"} {
		raw, present := secrets[key]
		if !present {
			continue
		}
		var c config
		if json.Unmarshal(bytes.TrimPrefix(raw, []byte("\ufeff")), &c) != nil {
			return invalid("the Secret key %s is not a credentials file in JSON", key)
		}
		c.Project = cmp.Or(c.Project, string(bytes.TrimSpace(secrets["projectID"])))
		c.TokenURL = strings.TrimSpace(c.TokenURL)
		switch field := c.foreignURL(endpoint); {
		case c.Type != "service_account" && c.Type != "external_account":
			return invalid("the type in the Secret key %s is neither service_account nor external_account", key)
		case !isProject(c.Project):
			return invalid("neither project_id in the Secret key %s nor the Secret key projectID is a project's ID", key)
		case c.Universe != "" && c.Universe != "googleapis.com":
			return invalid("universe_domain in the Secret key %s is not googleapis.com, the only one that MCM supports", key)
		case field != "":
			return invalid("%s in the Secret key %s is neither Google's URL nor on the host of --gcp-endpoint", field, key)
		case c.Type == "service_account":
			return c.serviceAccount(key)
		default:
			return c.workloadIdentity(key, string(bytes.TrimSpace(secrets["token"])))
		}
	}
	return invalid("the class's Secrets have none of the keys serviceAccountJSON, serviceaccount.json and credentialsConfig")
}

// foreignURL names the first field whose URL is not allowed.
func (c config) foreignURL(endpoint string) string {
	for _, field := range []struct {
		name, value string
		googles     *regexp.Regexp
	}{
		{"token_uri", c.TokenURI, keyTokenURL},
		{"token_url", c.TokenURL, stsURL},
		{"service_account_impersonation_url", c.ImpersonationURL, impersonationURL},
		{"token_info_url", c.TokenInfoURL, uncalledURL},
		{"auth_uri", c.AuthURI, uncalledURL},
		{"auth_provider_x509_cert_url", c.ProviderCertURL, uncalledURL},
		{"client_x509_cert_url", c.ClientCertURL, uncalledURL},
	} {
		if field.value != "" && !field.googles.MatchString(field.value) && !sameOrigin(field.value, endpoint) {
			return field.name
		}
	}
	return ""
}

func sameOrigin(address, endpoint string) bool {
	a, addressErr := url.Parse(address)
	e, endpointErr := url.Parse(endpoint)
	return addressErr == nil && endpointErr == nil && e.Host != "" &&
		a.User == nil && a.Scheme == e.Scheme && strings.EqualFold(a.Host, e.Host)
}

func (c config) serviceAccount(key string) (credentials, error) {
	if c.Email == "" || !isRSAKey(c.Key) {
		return invalid("the Secret key %s needs a client_email, and an RSA key in PEM as its private_key", key)
	}
	grant := &jwt.Config{
		Email: c.Email, PrivateKey: []byte(c.Key), PrivateKeyID: c.KeyID, Scopes: []string{compute.CloudPlatformScope},
		TokenURL: cmp.Or(c.TokenURI, "https://oauth2.googleapis.com/token"),
	}
	return credentials{c.Project, func(ctx context.Context) (oauth2.TokenSource, error) { return grant.TokenSource(ctx), nil }}, nil
}

func isRSAKey(text string) bool {
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return false
	}
	key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	if err != nil {
		key, err = x509.ParsePKCS1PrivateKey(block.Bytes)
	}
	_, isRSA := key.(*rsa.PrivateKey)
	return err == nil && isRSA
}

func (c config) workloadIdentity(key, token string) (credentials, error) {
	switch {
	case c.Source.URL != "" || c.Source.Executable != nil:
		return invalid("credential_source in the Secret key %s names a URL or a program; only the Secret key token is used", key)
	case c.Audience == "" || strings.TrimSpace(c.SubjectTokenType) != jwtTokenType:
		return invalid("the Secret key %s needs an audience, and the subject_token_type %s", key, jwtTokenType)
	case token == "":
		return invalid("workload identity needs the Secret key token; the file that credential_source names is never read")
	}
	return credentials{c.Project, func(ctx context.Context) (oauth2.TokenSource, error) {
		return externalaccount.NewTokenSource(ctx, externalaccount.Config{
			Audience: c.Audience, SubjectTokenType: jwtTokenType, SubjectTokenSupplier: subjectToken(token),
			TokenURL: c.TokenURL, ServiceAccountImpersonationURL: c.ImpersonationURL, Scopes: []string{compute.CloudPlatformScope},
		})
	}}, nil
}

type subjectToken string

func (t subjectToken) SubjectToken(context.Context, externalaccount.SupplierOptions) (string, error) {
	return string(t), nil
}
