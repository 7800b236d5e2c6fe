package aws

import (
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	assumeRole = "AssumeRoleWithWebIdentity"
	// sessionMargin renews a session before EC2 can find it expired.
	sessionMargin = 5 * time.Minute
)

var (
	roleForm  = regexp.MustCompile(`^arn:aws[a-z-]*:iam::([0-9]{12}):role/[!-~]+$`)
	keyIDForm = regexp.MustCompile(`^\w+$`)
)

// credentials are an access key, or else a role and the token to assume it with.
type credentials struct {
	account       string
	keyID, secret string
	role, token   string
}

// parseCredentials takes the keys in the order of MCM's provider.
func parseCredentials(secrets cloud.Secrets) (credentials, error) {
	c := credentials{
		keyID:  first(secrets, "providerAccessKeyId", "accessKeyID"),
		secret: first(secrets, "providerSecretAccessKey", "secretAccessKey"),
	}
	// The file is in the provider's container only, and is never read.
	if _, federated := secrets["workloadIdentityTokenFile"]; federated {
		return parseWorkloadIdentity(secrets)
	}
	switch {
	case c.keyID == "" || c.secret == "":
		return credentials{}, cloud.Errorf(cloud.InvalidCredentials, "the class's Secrets need accessKeyID and secretAccessKey "+
			"(or providerAccessKeyId and providerSecretAccessKey), or workloadIdentityTokenFile with roleARN and token")
	case !keyIDForm.MatchString(c.keyID):
		return credentials{}, cloud.Errorf(cloud.InvalidCredentials, "the access key ID in the class's Secrets is not made of letters and digits")
	}
	// Only a call could tell a key's account, so each key stands for one.
	digest := sha256.Sum256([]byte(c.keyID))
	c.account = fmt.Sprintf("key-%x", digest[:6])
	return c, nil
}

func parseWorkloadIdentity(secrets cloud.Secrets) (credentials, error) {
	role, token := roleForm.FindStringSubmatch(first(secrets, "roleARN")), first(secrets, "token")
	switch {
	case role == nil:
		return credentials{}, cloud.Errorf(cloud.InvalidCredentials, "workload identity needs the Secret key roleARN, of the form arn:aws:iam::ACCOUNT:role/NAME")
	case token == "":
		return credentials{}, cloud.Errorf(cloud.InvalidCredentials, "workload identity needs the Secret key token; the file that workloadIdentityTokenFile names is never read")
	}
	return credentials{account: role[1], role: role[0], token: token}, nil
}

// first returns the value of the first key that is present.
func first(secrets cloud.Secrets, keys ...string) string {
	for _, key := range keys {
		if value, present := secrets[key]; present {
			return strings.TrimSpace(string(value))
		}
	}
	return ""
}

func (c *client) credentialsIn(region string) aws.CredentialsProvider {
	if c.credentials.role == "" {
		return aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: c.credentials.keyID, SecretAccessKey: c.credentials.secret}, nil
		})
	}
	api := sts.New(sts.Options{Region: region, BaseEndpoint: c.driver.endpoint, HTTPClient: plainBodies{c.driver.caller.HTTP}, Retryer: aws.NopRetryer{}})
	return aws.NewCredentialsCache(
		aws.CredentialsProviderFunc(func(ctx context.Context) (aws.Credentials, error) { return c.exchange(ctx, api) }),
		func(options *aws.CredentialsCacheOptions) { options.ExpiryWindow = sessionMargin },
	)
}

// exchange is urgent since it runs inside a call that has had its turn, and a start may be waiting for it.
func (c *client) exchange(ctx context.Context, api *sts.Client) (session aws.Credentials, err error) {
	err = c.account.Urgent(ctx, assumeRole, func(ctx context.Context) error {
		out, err := api.AssumeRoleWithWebIdentity(ctx, &sts.AssumeRoleWithWebIdentityInput{
			RoleArn: &c.credentials.role, WebIdentityToken: &c.credentials.token, RoleSessionName: new("userdata-scrubber"),
		})
		if err != nil {
			return classify(assumeRole, err)
		}
		if out.Credentials == nil {
			return cloud.Errorf(cloud.Transient, "%s returned no credentials", assumeRole)
		}
		session = aws.Credentials{
			AccessKeyID:     aws.ToString(out.Credentials.AccessKeyId),
			SecretAccessKey: aws.ToString(out.Credentials.SecretAccessKey),
			SessionToken:    aws.ToString(out.Credentials.SessionToken),
			CanExpire:       true,
			Expires:         aws.ToTime(out.Credentials.Expiration),
		}
		return nil
	})
	return session, err
}
