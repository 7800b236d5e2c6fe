{{- if and .Values.nodeWipe.enabled (or .Values.target.rbacOnly (not (or .Values.gardener.enabled .Values.target.kubeconfigSecret))) }}
{{- $name := "userdata-scrubber-wipe" }}
{{- $labels := include "scrubber.labels" . | fromYaml | toJson }}
{{- $pods := toJson (dict "app.kubernetes.io/name" "userdata-scrubber" "app.kubernetes.io/component" "wipe") }}
{{- /* Without requests the pod fits on a node that is full. */}}
{{- $resources := "{requests: {cpu: 0, memory: 0}, limits: {memory: 128Mi}}" }}
# It has a pod only on a Node that the controller has labelled, for as long as one wipe takes.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: kube-system
  labels: {{ $labels }}
  annotations:
    # A pod that is starting, or cannot, is no reason to call the shoot unhealthy.
    resources.gardener.cloud/skip-health-check: "true"
spec:
  revisionHistoryLimit: 2
  selector:
    matchLabels: {{ $pods }}
  template:
    metadata:
      labels: {{ $pods }}
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: userdata.machine.sapcloud.io/wipe
                operator: Exists
      tolerations:
      - operator: Exists
      priorityClassName: {{ $name }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 5
      {{- with .Values.nodeWipe.pullSecrets }}
      imagePullSecrets:
      {{- range . }}
      - name: {{ quote . }}
      {{- end }}
      {{- end }}
      securityContext:
        seccompProfile:
          type: RuntimeDefault
      initContainers:
      - name: wipe
        {{- include "scrubber.image" . | nindent 8 }}
        args: [wipe-host, /host, /dev/termination-log]
        resources: {{ $resources }}
        securityContext:
          # Root owns the copies, so it needs no capability to remove them.
          runAsUser: 0
          runAsGroup: 0
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
            add: [SYS_CHROOT]
          # Where SELinux is enforced, it would hide the host's files.
          seLinuxOptions:
            type: spc_t
        # A private copy of the host's mounts could keep a workload's volume from being detached.
        volumeMounts:
        - {name: root, mountPath: /host, mountPropagation: HostToContainer, readOnly: true}
        - {name: var-lib, mountPath: /host/var/lib, mountPropagation: HostToContainer}
        - {name: run, mountPath: /host/run, mountPropagation: HostToContainer}
      containers:
      - name: idle
        {{- include "scrubber.image" . | nindent 8 }}
        args: [idle]
        resources: {{ $resources }}
        securityContext:
          runAsNonRoot: true
          runAsUser: 65532
          runAsGroup: 65532
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
      volumes:
      - {name: root, hostPath: {path: /, type: Directory}}
      - {name: var-lib, hostPath: {path: /var/lib, type: Directory}}
      - {name: run, hostPath: {path: /run, type: Directory}}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $name }}
  labels: {{ $labels }}
description: A wipe never takes the place of another pod.
value: 0
preemptionPolicy: Never
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: kube-system
  labels: {{ $labels }}
spec:
  podSelector:
    matchLabels: {{ $pods }}
  policyTypes: [Ingress, Egress]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: kube-system
  labels: {{ $labels }}
rules:
# Only a pod of this DaemonSet can confirm a wipe.
- apiGroups: [apps]
  resources: [daemonsets]
  resourceNames: [{{ $name }}]
  verbs: [get]
# An Event says why the DaemonSet could not make a pod.
- apiGroups: [""]
  resources: [events]
  verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: kube-system
  labels: {{ $labels }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects:
- kind: ServiceAccount
  name: userdata-scrubber
  namespace: {{ ternary "kube-system" .Release.Namespace .Values.gardener.enabled | quote }}
{{- end }}
