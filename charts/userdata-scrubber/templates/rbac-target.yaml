{{- if or .Values.target.rbacOnly (not (or .Values.gardener.enabled .Values.target.kubeconfigSecret)) }}
{{- /* Gardener makes the shoot's ServiceAccount itself, in kube-system. */}}
{{- $namespace := ternary "kube-system" .Release.Namespace .Values.gardener.enabled }}
{{- $name := printf "userdata-scrubber:%s" $namespace }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: kube-system
  {{- end }}
  labels:
    {{- include "scrubber.labels" $ | nindent 4 }}
rules:
{{- if eq $kind "Role" }}
# A fresh Lease of the node's agent shows that a restarted node is back.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get]
{{- else }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch, patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: kube-system
  {{- end }}
  labels:
    {{- include "scrubber.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
- kind: ServiceAccount
  name: userdata-scrubber
  namespace: {{ quote $namespace }}
{{- end }}
{{- end }}
