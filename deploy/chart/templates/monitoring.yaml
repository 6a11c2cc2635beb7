{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "usher.metadata" (dict "root" . "labels" $monitoring.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels:
      {{- include "usher.selector" . | nindent 6 }}
  endpoints:
    - {port: admin, path: /metrics, interval: {{ quote $monitoring.serviceMonitor.interval }}, honorLabels: {{ ne (toString $monitoring.serviceMonitor.honorLabels) "false" }}}
{{- end }}
{{- if $monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "usher.metadata" (dict "root" . "labels" $monitoring.alerts.labels) }}
spec:
  {{- $own := printf "namespace=%q, job=%q" (include "usher.namespace" .) (include "usher.name" .) }}
  {{- .Files.Get "files/alerts.yaml" | replace "job=\"usher\"" $own | trim | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "usher.metadata" (dict "root" . "suffix" "-dashboard" "labels" $monitoring.dashboard.labels) }}
data:
  usher.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
