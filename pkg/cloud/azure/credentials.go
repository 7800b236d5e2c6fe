package azure

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"regexp"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/AzureAD/microsoft-authentication-library-for-go/apps/confidential"
	msalerrors "github.com/AzureAD/microsoft-authentication-library-for-go/apps/errors"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// noRegion is how MSAL is told to ignore MSAL_FORCE_REGION; an empty region is not enough.
const noRegion = "DisableMsalForceRegion"

const guid = `[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`

// Both of these become part of a URL.
var (
	subscriptionPattern = regexp.MustCompile(`^` + guid + `$`)
	tenantPattern       = regexp.MustCompile(`^(` + guid + `|[a-z0-9-]+(\.[a-z0-9-]+)+)$`)
)

// credentials have either a secret or an assertion.
type credentials struct {
	subscription, tenant, clientID string
	secret, assertion              string
}

// parseCredentials takes the keys of MCM's provider. Its errors quote no value,
// since a secret can be pasted under the wrong key.
func parseCredentials(secrets cloud.Secrets) (credentials, error) {
	get := func(key string) string { return strings.TrimSpace(string(secrets[key])) }
	c := credentials{
		subscription: strings.ToLower(cmp.Or(get("subscriptionID"), get("azureSubscriptionId"))),
		tenant:       strings.ToLower(cmp.Or(get("tenantID"), get("azureTenantId"))),
		clientID:     cmp.Or(get("clientID"), get("azureClientId")),
		secret:       cmp.Or(get("clientSecret"), get("azureClientSecret")),
	}
	if c.secret == "" {
		c.assertion = get("token")
	}
	namesFile := get("workloadIdentityTokenFile") != ""

	var problem string
	switch {
	case !subscriptionPattern.MatchString(c.subscription):
		problem = "need a GUID in subscriptionID or azureSubscriptionId"
	case !tenantPattern.MatchString(c.tenant):
		problem = "need a GUID or a domain name in tenantID or azureTenantId"
	case c.clientID == "":
		problem = "need clientID or azureClientId"
	case namesFile && c.secret != "":
		problem = "have both a client secret and workloadIdentityTokenFile; remove one"
	case namesFile && c.assertion == "":
		problem = "need the key token for workload identity, as the file in workloadIdentityTokenFile is never read"
	case c.secret == "" && c.assertion == "":
		problem = "need clientSecret, azureClientSecret or, for workload identity, token"
	default:
		return c, nil
	}
	return credentials{}, cloud.Errorf(cloud.InvalidCredentials, "the class's Secrets %s", problem)
}

// login exchanges credentials for an access token. It calls MSAL itself because
// azidentity, which wraps MSAL, takes a region from the environment, and may then
// ask the metadata service or send the secret to another host.
type login struct {
	credentials
	authority string
	http      *http.Client
}

// GetToken makes a new MSAL client each time, so that the bearer policy has the
// only cache, which it drops when Azure refuses a token.
func (l login) GetToken(ctx context.Context, request policy.TokenRequestOptions) (azcore.AccessToken, error) {
	app, err := l.application()
	if err != nil {
		return azcore.AccessToken{}, cloud.Errorf(cloud.InvalidCredentials, "cannot sign in at %s with the tenant and client of the class's Secrets", l.authority)
	}
	result, err := app.AcquireTokenByCredential(ctx, request.Scopes, confidential.WithClaims(request.Claims))
	if err == nil {
		return azcore.AccessToken{Token: result.AccessToken, ExpiresOn: result.ExpiresOn, RefreshOn: result.Metadata.RefreshOn}, nil
	}
	if refusal, ok := errors.AsType[msalerrors.CallErr](err); ok && refusal.Resp != nil {
		return azcore.AccessToken{}, loginError(refusal.Resp, refusal.Error())
	}
	return azcore.AccessToken{}, cloud.Unreachable("Microsoft Entra ID", err)
}

func (l login) application() (confidential.Client, error) {
	proof := confidential.NewCredFromAssertionCallback(func(context.Context, confidential.AssertionRequestOptions) (string, error) {
		return l.assertion, nil
	})
	if l.secret != "" {
		var err error
		if proof, err = confidential.NewCredFromSecret(l.secret); err != nil {
			return confidential.Client{}, err
		}
	}
	// Instance discovery asks the public cloud whether to trust an authority. Ours is a constant or a flag.
	return confidential.New(l.authority+"/"+l.tenant, l.clientID, proof,
		confidential.WithHTTPClient(l.http), confidential.WithAzureRegion(noRegion), confidential.WithInstanceDiscovery(false))
}
