apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "extension.configMapName" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "extension.labels" . | nindent 4 }}
    resources.gardener.cloud/garbage-collectable-reference: "true"
immutable: true
data:
  {{- include "extension.configMapData" . | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "extension.metadata" . | nindent 2 }}
    high-availability-config.resources.gardener.cloud/type: controller
  annotations:
    {{- include "extension.configMapReference" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicaCount }}
  revisionHistoryLimit: 2
  selector:
    matchLabels:
      {{- include "extension.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "extension.labels" . | nindent 8 }}
        networking.gardener.cloud/to-dns: allowed
        networking.gardener.cloud/to-runtime-apiserver: allowed
      annotations:
        {{- include "extension.configMapReference" . | nindent 8 }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
        prometheus.io/name: {{ .Chart.Name }}
    spec:
      serviceAccountName: {{ .Chart.Name }}
      automountServiceAccountToken: true
      priorityClassName: {{ quote .Values.priorityClassName }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
      {{- range . }}
      - name: {{ quote . }}
      {{- end }}
      {{- end }}
      containers:
      - name: extension
        {{- with .Values.image }}
        image: {{ ternary (printf "%s:%s" .repository (default $.Chart.AppVersion .tag)) (printf "%s@%s" .repository .digest) (empty .digest) | coalesce .ref | quote }}
        imagePullPolicy: {{ .pullPolicy }}
        {{- end }}
        args:
        - --config=/etc/extension/config.yaml
        - --leader-election-namespace={{ .Release.Namespace }}
        - --heartbeat-namespace={{ .Release.Namespace }}
        - --max-concurrent-reconciles={{ int .Values.maxConcurrentReconciles }}
        - --log-level={{ .Values.logLevel }}
        - --log-format={{ .Values.logFormat }}
        {{- with (.Values.gardener).version }}
        - --gardener-version={{ . }}
        {{- end }}
        env:
        # The extension is idle nearly all the time, so memory counts for more than CPU.
        - name: GOGC
          value: "40"
        {{- if .Values.imageVectorOverwrite }}
        - name: IMAGEVECTOR_OVERWRITE
          value: /etc/extension/images_overwrite.yaml
        {{- end }}
        terminationMessagePolicy: FallbackToLogsOnError
        resources: {{ toJson .Values.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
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
        readinessProbe:
          httpGet:
            path: /readyz
            port: health
          timeoutSeconds: 5
        volumeMounts:
        - name: config
          mountPath: /etc/extension
          readOnly: true
      volumes:
      - name: config
        projected:
          sources:
          - configMap:
              name: {{ include "extension.configMapName" . }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "extension.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "extension.labels" . | nindent 6 }}
---
# Gardener derives the network policy that lets the seed's Prometheus in from this Service.
apiVersion: v1
kind: Service
metadata:
  {{- include "extension.metadata" . | nindent 2 }}
  annotations:
    networking.resources.gardener.cloud/from-all-seed-scrape-targets-allowed-ports: '[{"protocol":"TCP","port":8080}]'
    networking.resources.gardener.cloud/namespace-selectors: '[{"matchLabels":{"kubernetes.io/metadata.name":"garden"}}]'
    networking.resources.gardener.cloud/pod-label-selector-namespace-alias: extensions
spec:
  clusterIP: None
  selector:
    {{- include "extension.labels" . | nindent 4 }}
  ports:
  - name: metrics
    port: 8080
