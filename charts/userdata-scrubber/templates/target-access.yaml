{{- if and .Values.gardener.enabled (not .Values.target.rbacOnly) }}
# gardener-resource-manager keeps a token for the shoot in this Secret.
apiVersion: v1
kind: Secret
metadata:
  {{- include "scrubber.metadata" (list . "shoot-access-userdata-scrubber") | nindent 2 }}
    resources.gardener.cloud/purpose: token-requestor
    resources.gardener.cloud/class: shoot
  annotations:
    serviceaccount.resources.gardener.cloud/name: userdata-scrubber
    serviceaccount.resources.gardener.cloud/namespace: kube-system
    # Without this, each sync of a ManagedResource would erase the token.
    resources.gardener.cloud/ignore: "true"
type: Opaque
{{- else if and .Values.target.rbacOnly (not .Values.gardener.enabled) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "scrubber.metadata" (list . "userdata-scrubber") | nindent 2 }}
automountServiceAccountToken: false
---
# The token for the controller's kubeconfig. Kubernetes fills it in.
apiVersion: v1
kind: Secret
metadata:
  {{- include "scrubber.metadata" (list . "userdata-scrubber-token") | nindent 2 }}
  annotations:
    kubernetes.io/service-account.name: userdata-scrubber
type: kubernetes.io/service-account-token
{{- end }}
