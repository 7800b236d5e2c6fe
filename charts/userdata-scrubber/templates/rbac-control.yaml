{{- if not .Values.target.rbacOnly }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "scrubber.metadata" (list . "userdata-scrubber") | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "scrubber.metadata" (list . "userdata-scrubber") | nindent 2 }}
rules:
- apiGroups: [machine.sapcloud.io]
  resources: [machines]
  verbs: [get, list, watch, patch]
- apiGroups: [machine.sapcloud.io]
  resources: [machineclasses, machinesets, machinedeployments]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
# The ledger and the leader's Lease. RBAC cannot limit a create to one name.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [create]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [userdata-scrubber]
  verbs: [get, list, watch, update]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [userdata-scrubber]
  verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "scrubber.metadata" (list . "userdata-scrubber") | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: userdata-scrubber
subjects:
- kind: ServiceAccount
  name: userdata-scrubber
  namespace: {{ quote .Release.Namespace }}
{{- end }}
