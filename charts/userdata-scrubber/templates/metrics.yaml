{{- if not .Values.target.rbacOnly }}
{{- $gardener := .Values.gardener.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "scrubber.metadata" (list . "userdata-scrubber") | nindent 2 }}
  {{- if $gardener }}
  annotations:
    networking.resources.gardener.cloud/from-all-scrape-targets-allowed-ports: '[{"protocol":"TCP","port":8080}]'
  {{- end }}
spec:
  clusterIP: None
  selector:
    {{- include "scrubber.selector" . | nindent 4 }}
  ports:
  - name: metrics
    port: 8080
{{- if or $gardener .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "scrubber.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "scrubber.labels" . | nindent 6 }}
  endpoints:
  - port: metrics
    {{- if $gardener }}
    metricRelabelings:
    - action: keep
      sourceLabels: [__name__]
      regex: userdata_scrubber_.+
    {{- end }}
{{- end }}
{{- if or $gardener .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "scrubber.metadata" (list . "userdata-scrubber-dashboard") | nindent 2 }}
    {{- if $gardener }}
    dashboard.monitoring.gardener.cloud/shoot: "true"
    {{- else }}
    grafana_dashboard: "1"
    {{- end }}
data:
  {{- (.Files.Glob "dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
{{- end }}
