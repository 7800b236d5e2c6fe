{{- if and (not .Values.target.rbacOnly) (or .Values.gardener.enabled (gt (int .Values.replicas) 1)) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "scrubber.metadata" (list . "userdata-scrubber") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "scrubber.selector" . | nindent 6 }}
{{- end }}
