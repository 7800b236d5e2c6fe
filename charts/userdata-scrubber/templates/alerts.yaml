{{- if and (not .Values.target.rbacOnly) (or .Values.gardener.enabled .Values.monitoring.alerts) }}
{{- $here := printf "namespace=%q" .Release.Namespace }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "scrubber.monitoringMetadata" . | nindent 2 }}
spec:
  groups:
  - name: userdata-scrubber.rules
    rules:
    - alert: UserdataScrubberVMStoppedTooLong
      expr: max by (namespace) (userdata_scrubber_oldest_stopped_vm_seconds{ {{- $here -}} }) > {{ int .Values.monitoring.stoppedVMAlertSeconds }}
      labels: {{ include "scrubber.alertLabels" (list . "critical") }}
      annotations:
        summary: A VM that was stopped to remove its userdata has not started again.
        description: >-
          It has been down for {{ "{{ $value | humanizeDuration }}" }}. machine-controller-manager replaces it after its health timeout,
          except in a pool that accepts the risk no-replacement: there it may stay down until you act.
          The ConfigMap userdata-scrubber in {{ .Release.Namespace }} names the Machine; `userdata-scrubber explain MACHINE` gives the cause.
    - alert: UserdataScrubberPoolHalted
      expr: max by (namespace, pool) (userdata_scrubber_pool_halted{ {{- $here -}} }) > 0
      for: 1m
      labels: {{ include "scrubber.alertLabels" (list . "warning") }}
      annotations:
        summary: A bad restart has halted a pool.
        description: >-
          No machine of pool {{ "{{ $labels.pool }}" }} is restarted until `userdata-scrubber resume {{ "{{ $labels.pool }}" }}`.
          The ConfigMap userdata-scrubber in {{ .Release.Namespace }} says what went wrong.
    - alert: UserdataScrubberMachinesFailing
      expr: sum by (namespace, pool, reason) (userdata_scrubber_machines{ {{- $here }},state="Failed",reason!="Drift"}) > 0
      for: 15m
      labels: {{ include "scrubber.alertLabels" (list . "warning") }}
      annotations:
        summary: Userdata cannot be removed from some machines.
        description: >-
          {{ "{{ $value }} machines of pool {{ $labels.pool }} fail with {{ $labels.reason }}" }}.
          `userdata-scrubber explain MACHINE` says what to do.
    - alert: UserdataScrubberDrift
      expr: sum by (namespace, provider) (increase(userdata_scrubber_drift_total{ {{- $here -}} }[1h])) > 0
      labels: {{ include "scrubber.alertLabels" (list . "warning") }}
      annotations:
        summary: Userdata has come back on a VM that was scrubbed.
        description: >-
          In the last hour, something other than userdata-scrubber wrote userdata to a scrubbed {{ "{{ $labels.provider }}" }} VM.
          The Machines' Events in {{ .Release.Namespace }} name it, and the cloud's audit log says who wrote it.
    - alert: UserdataScrubberDriftNotScrubbed
      expr: sum by (namespace, pool) (userdata_scrubber_machines{ {{- $here }},state="Failed",reason="Drift"}) > 0
      for: 1m
      labels: {{ include "scrubber.alertLabels" (list . "warning") }}
      annotations:
        summary: Userdata that has come back is being left in place.
        description: >-
          {{ "{{ $value }} machines of pool {{ $labels.pool }}" }} hold userdata again, and are not scrubbed until a person decides.
          `userdata-scrubber explain MACHINE` says how to go on.
    {{- if gt (int .Values.replicas) 0 }}
    # Only a leader reports the gauges, so this also fires for a pod that runs but does not lead.
    - alert: UserdataScrubberDown
      expr: absent(userdata_scrubber_paused{ {{- $here -}} })
      for: 5m
      labels: {{ include "scrubber.alertLabels" (list . "critical") }}
      annotations:
        summary: userdata-scrubber is down.
        description: >-
          No controller leads in {{ .Release.Namespace }}. If its ConfigMap userdata-scrubber lists a restart, that VM may be stopped.
    {{- end }}
{{- end }}
