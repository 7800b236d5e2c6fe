package audit

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/audit/report"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/userdata"
)

const tokenSecretPrefix = "bootstrap-token-"

// checkTokens marks the machines whose bootstrap token the target cluster still has.
func (a *auditor) checkTokens(ctx context.Context) {
	var ids []string
	for _, c := range a.Cases {
		for _, token := range c.tokens {
			ids = append(ids, token.ID)
		}
	}
	if len(ids) == 0 || a.source.Target == nil {
		return
	}
	slices.Sort(ids)
	live, err := liveTokens(ctx, a.source.Target, slices.Compact(ids))
	if apierrors.IsForbidden(err) {
		a.Notes = append(a.Notes, "Whether the bootstrap tokens still exist was not checked, for want of the right to read Secrets in kube-system.")
	} else if err != nil {
		a.failed("whether the bootstrap tokens still exist is unknown", err)
	}
	for _, c := range a.Cases {
		if slices.ContainsFunc(c.tokens, func(token userdata.Token) bool { return live[token] }) {
			c.Row.Add(report.Detail{Finding: report.LiveBootstrapToken, What: "the token still exists in the target cluster"})
		}
	}
}

// liveTokens takes one list, or a get for each ID where the caller may only get.
func liveTokens(ctx context.Context, target *cluster.Client, ids []string) (map[userdata.Token]bool, error) {
	secrets, live := target.Core.Secrets(metav1.NamespaceSystem), map[userdata.Token]bool{}
	keep := func(secret *corev1.Secret) {
		live[userdata.Token{ID: strings.TrimPrefix(secret.Name, tokenSecretPrefix), SecretDigest: userdata.Digest(secret.Data["token-secret"])}] = true
	}
	err := cluster.Pages(metav1.ListOptions{FieldSelector: "type=" + string(corev1.SecretTypeBootstrapToken)},
		func(options metav1.ListOptions) (*corev1.SecretList, error) { return secrets.List(ctx, options) },
		func(page *corev1.SecretList) {
			for i := range page.Items {
				keep(&page.Items[i])
			}
		})
	if !apierrors.IsForbidden(err) {
		return live, err
	}
	for _, id := range ids {
		secret, err := secrets.Get(ctx, tokenSecretPrefix+id, metav1.GetOptions{})
		if err == nil {
			keep(secret)
		} else if !apierrors.IsNotFound(err) {
			return live, err
		}
	}
	return live, nil
}
