{{- if not .Values.target.rbacOnly }}
{{- if and .Values.gardener.enabled .Values.target.kubeconfigSecret }}
{{- fail "set either gardener.enabled or target.kubeconfigSecret: under Gardener the target is the shoot" }}
{{- end }}
{{- $separate := or .Values.gardener.enabled .Values.target.kubeconfigSecret }}
{{- /* Gardener's generic kubeconfig names its token file by this path. */}}
{{- $mount := ternary "/var/run/secrets/gardener.cloud/shoot/generic-kubeconfig" "/var/run/secrets/target" .Values.gardener.enabled }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "scrubber.metadata" (list . "userdata-scrubber") | nindent 2 }}
    {{- if .Values.gardener.enabled }}
    gardener.cloud/role: controlplane
    # Gardener's webhook then spreads the pods, and runs two for a highly available shoot.
    high-availability-config.resources.gardener.cloud/type: controller
  {{- if gt (int .Values.replicas) 1 }}
  annotations:
    high-availability-config.resources.gardener.cloud/replicas: {{ int .Values.replicas | quote }}
  {{- end }}
    {{- end }}
spec:
  replicas: {{ int .Values.replicas }}
  revisionHistoryLimit: 2
  # The old pod stays until its successor is ready, so a bad upgrade strands no VM.
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "scrubber.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "scrubber.selector" . | nindent 8 }}
        {{- include "scrubber.podLabels" . | trim | nindent 8 }}
        {{- if .Values.gardener.enabled }}
        gardener.cloud/role: controlplane
        networking.gardener.cloud/to-public-networks: allowed
        networking.gardener.cloud/to-private-networks: allowed
        networking.resources.gardener.cloud/to-kube-apiserver-tcp-443: allowed
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "scrubber.pod" . | nindent 6 }}
      # Before it exits, the controller starts any VM that it has stopped.
      terminationGracePeriodSeconds: 600
      {{- if not .Values.gardener.enabled }}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            {{- include "scrubber.selector" . | nindent 12 }}
      {{- end }}
      containers:
      - name: userdata-scrubber
        {{- include "scrubber.container" . | nindent 8 }}
        args:
        - run
        {{- range .Values.extraArgs }}
        {{ include "scrubber.arg" . }}
        {{- end }}
        - --namespace={{ .Release.Namespace }}
        {{- if $separate }}
        - --target-kubeconfig={{ $mount }}/kubeconfig
        {{- end }}
        {{- if .Values.dryRun }}
        - --dry-run
        {{- end }}
        {{- if .Values.nodeWipe.enabled }}
        - --node-wipe
        {{- end }}
        - --max-concurrent-restarts={{ int .Values.maxConcurrentRestarts }}
        {{- range $key, $value := .Values.defaults }}
        {{ include "scrubber.arg" (printf "--default=%s=%v" $key $value) }}
        {{- end }}
        {{- range .Values.startupTaints }}
        {{ include "scrubber.arg" (printf "--startup-taint=%s" .) }}
        {{- end }}
        env:
        - name: POD_NAME
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        {{- range .Values.extraEnv }}
        - {{ toJson . }}
        {{- end }}
        ports:
        - name: metrics
          containerPort: 8080
        - name: health
          containerPort: 8081
        livenessProbe:
          httpGet:
            path: /healthz
            port: health
          periodSeconds: 20
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet:
            path: /readyz
            port: health
          timeoutSeconds: 5
      {{- if $separate }}
        volumeMounts:
        - name: target
          mountPath: {{ $mount }}
          readOnly: true
      volumes:
      - name: target
        projected:
          sources:
          {{- if .Values.gardener.enabled }}
          - secret:
              name: {{ quote .Values.gardener.genericTokenKubeconfigSecret }}
              items: [{key: kubeconfig, path: kubeconfig}]
          - secret:
              name: shoot-access-userdata-scrubber
              items: [{key: token, path: token}]
          {{- else }}
          - secret:
              name: {{ quote .Values.target.kubeconfigSecret }}
              items: [{key: {{ quote .Values.target.kubeconfigKey }}, path: kubeconfig}]
          {{- end }}
      {{- end }}
{{- end }}
