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

{{- define "extension.configMapData" -}}
config.yaml: {{ include "extension.config" . | printf "%s\n" | toJson }}
{{- with .Values.imageVectorOverwrite }}
images_overwrite.yaml: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Each content has its own name, so a pod that works never meets a mistake in a later configuration. */}}
{{- define "extension.configMapName" -}}
{{ .Chart.Name }}-{{ include "extension.configMapData" . | sha256sum | trunc 8 }}
{{- end }}

{{/* The annotation that keeps gardener-resource-manager's garbage collector from deleting that ConfigMap. */}}
{{- define "extension.configMapReference" -}}
{{- $name := include "extension.configMapName" . -}}
reference.resources.gardener.cloud/configmap-{{ sha256sum $name | trunc 8 }}: {{ $name }}
{{- end }}
