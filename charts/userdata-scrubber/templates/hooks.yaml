{{- if not .Values.target.rbacOnly }}
{{- /* The pause has a holder of its own, so that an install lifts it and leaves an operator's pause. */}}
{{- $pause := dict "on" "pre-delete" "retries" 0 "args" (list "--wait" (printf "--timeout=%s" .Values.uninstall.timeout)) }}
{{- $resume := dict "on" "post-install,post-upgrade,post-rollback" "retries" 3 "args" list }}
{{- range $command, $hook := dict "pause" $pause "resume" $resume }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "scrubber.metadata" (list $ (printf "userdata-scrubber-%s" $command)) | nindent 2 }}
  annotations:
    helm.sh/hook: {{ $hook.on }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: {{ $hook.retries }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: userdata-scrubber
        app.kubernetes.io/component: hook
        {{- include "scrubber.podLabels" $ | trim | nindent 8 }}
    spec:
      {{- include "scrubber.pod" $ | nindent 6 }}
      restartPolicy: Never
      containers:
      - name: {{ $command }}
        {{- include "scrubber.container" $ | nindent 8 }}
        args: {{ concat (list $command "--by=uninstall" (printf "--namespace=%s" $.Release.Namespace)) $hook.args | toJson }}
{{- end }}
{{- end }}
