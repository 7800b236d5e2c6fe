{{- if or .Values.target.rbacOnly (not (or .Values.gardener.enabled .Values.target.kubeconfigSecret)) }}
{{- /* Gardener makes the shoot's ServiceAccount itself, in kube-system. */}}
{{- $namespace := ternary "kube-system" .Release.Namespace .Values.gardener.enabled }}
{{- $name := printf "userdata-scrubber:%s" $namespace }}
{{- range $scope := list "" "kube-system" "default" }}
{{- $kind := ternary "Role" "ClusterRole" (ne $scope "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- if $scope }}
  namespace: {{ $scope }}
  {{- end }}
  labels:
    {{- include "scrubber.labels" $ | nindent 4 }}
rules:
{{- if eq $scope "default" }}
# Events about Nodes live in this namespace.
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- else if $scope }}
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
# A node leaves the load balancers before its stop, unless no Service uses any.
- apiGroups: [""]
  resources: [services]
  verbs: [list]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list]
# A drain asks how many replicas an owner wants, and where a pod's volumes can go.
- apiGroups: [apps]
  resources: [deployments/scale, replicasets/scale, statefulsets/scale]
  verbs: [get]
- apiGroups: [""]
  resources: [persistentvolumeclaims, persistentvolumes]
  verbs: [get]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if $scope }}
  namespace: {{ $scope }}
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
