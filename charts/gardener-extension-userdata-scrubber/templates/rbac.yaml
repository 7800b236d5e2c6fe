apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "extension.metadata" . | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Chart.Name }}
  labels:
    {{- include "extension.labels" . | nindent 4 }}
rules:
- apiGroups: [extensions.gardener.cloud]
  resources: [clusters]
  verbs: [get, list, watch]
- apiGroups: [extensions.gardener.cloud]
  resources: [extensions]
  verbs: [get, list, watch, patch]
- apiGroups: [extensions.gardener.cloud]
  resources: [extensions/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
- apiGroups: [machine.sapcloud.io]
  resources: [machineclasses]
  verbs: [list, watch]
- apiGroups: [machine.sapcloud.io]
  resources: [machines]
  verbs: [get, list, watch]
- apiGroups: [resources.gardener.cloud]
  resources: [managedresources]
  verbs: [get, list, watch, create, update, patch, delete]
# The ManagedResources' content. Its names end in a checksum, so they cannot be listed here.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, create, update, patch, delete]
# Each shoot's ledger.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [create]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [userdata-scrubber]
  verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "extension.metadata" . | nindent 2 }}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ .Chart.Name }}, gardener-extension-heartbeat]
  verbs: [get, update, patch]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
# For a dry run of the controller's Deployment at the start. RBAC has no right to dry runs alone.
- apiGroups: [apps]
  resources: [deployments]
  verbs: [create]
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $.Chart.Name }}
  {{- if eq $kind "Role" }}
  namespace: {{ quote $.Release.Namespace }}
  {{- end }}
  labels:
    {{- include "extension.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $.Chart.Name }}
subjects:
- kind: ServiceAccount
  name: {{ $.Chart.Name }}
  namespace: {{ quote $.Release.Namespace }}
{{- end }}
