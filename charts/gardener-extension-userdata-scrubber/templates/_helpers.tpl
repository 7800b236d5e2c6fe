{{- define "extension.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
{{- end }}

{{- define "extension.metadata" -}}
name: {{ .Chart.Name }}
namespace: {{ quote .Release.Namespace }}
labels:
  {{- include "extension.labels" . | nindent 2 }}
{{- end }}

{{/* The extension's configuration file. The two images are released together, so they share a tag. */}}
{{- define "extension.config" -}}
{{- mergeOverwrite (dict "controller" (dict "image" (dict "tag" .Chart.AppVersion))) (deepCopy .Values.config) | toYaml }}
{{- end }}
