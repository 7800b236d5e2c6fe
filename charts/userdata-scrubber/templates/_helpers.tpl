{{/* Names are fixed, since a namespace has one ledger and so one controller. */}}
{{- define "scrubber.labels" -}}
app.kubernetes.io/name: userdata-scrubber
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "scrubber.selector" -}}
app.kubernetes.io/name: userdata-scrubber
app.kubernetes.io/component: controller
{{- end }}

{{/* Takes a list of the root context and the object's name. */}}
{{- define "scrubber.metadata" -}}
name: {{ index . 1 }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "scrubber.labels" (first .) | nindent 2 }}
{{- end }}

{{/* One container argument. The kubelet expands $(NAME) and $$ in them, so each $ is doubled. */}}
{{- define "scrubber.arg" -}}
- {{ replace "$" "$$" . | toJson }}
{{- end }}

{{/* Pod labels that open Gardener's network policies towards the control cluster's API server. */}}
{{- define "scrubber.podLabels" -}}
{{- with .Values.podLabels }}
{{ toYaml . }}
{{- end }}
{{- if .Values.gardener.enabled }}
networking.gardener.cloud/to-dns: allowed
networking.gardener.cloud/to-runtime-apiserver: allowed
{{- end }}
{{- end }}

{{/* What the controller's pod and the hooks' pods share. */}}
{{- define "scrubber.pod" -}}
serviceAccountName: userdata-scrubber
automountServiceAccountToken: true
enableServiceLinks: false
{{- $priority := ternary "gardener-system-300" "system-cluster-critical" .Values.gardener.enabled }}
{{- with ternary .Values.priorityClassName $priority (hasKey .Values "priorityClassName") }}
priorityClassName: {{ quote . }}
{{- end }}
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
{{- range $key, $value := pick .Values "nodeSelector" "tolerations" "affinity" }}
{{- with $value }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "scrubber.image" -}}
{{- with .Values.image -}}
{{- if .ref -}}
image: {{ quote .ref }}
{{- else if .digest -}}
image: {{ printf "%s@%s" .repository .digest | quote }}
{{- else -}}
image: {{ printf "%s:%s" .repository (default $.Chart.AppVersion .tag) | quote }}
{{- end }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{- end }}

{{/* What the containers of the controller and the hooks share. */}}
{{- define "scrubber.container" -}}
{{ include "scrubber.image" . }}
terminationMessagePolicy: FallbackToLogsOnError
resources: {{ toJson .Values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* The metadata by which Prometheus finds the ServiceMonitor and the rules. */}}
{{- define "scrubber.monitoringMetadata" -}}
{{ include "scrubber.metadata" (list . (ternary "shoot-userdata-scrubber" "userdata-scrubber" .Values.gardener.enabled)) }}
  {{- with merge (ternary (dict "prometheus" "shoot") dict .Values.gardener.enabled) .Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* An alert's labels. Takes a list of the root context and the severity. */}}
{{- define "scrubber.alertLabels" -}}
{service: userdata-scrubber, severity: {{ last . }}{{ if (first .).Values.gardener.enabled }}, type: seed, visibility: operator{{ end }}}
{{- end }}
