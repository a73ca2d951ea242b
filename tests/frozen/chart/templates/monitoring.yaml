{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "wasm-ccm.metadata" . | nindent 2 }}
    {{- with $monitoring.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "wasm-ccm.selectorLabels" . | nindent 6 }}
  endpoints:
    - port: metrics
      scheme: https
      interval: {{ $monitoring.serviceMonitor.interval }}
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      # Each pod signs its own certificate.
      tlsConfig: {insecureSkipVerify: true}
      # Our `endpoint` label is a plugin's endpoint, not the Service's port.
      honorLabels: true
      # The alerts and the dashboard select this job.
      relabelings:
        - {targetLabel: job, replacement: wasm-ccm}
{{- end }}
{{- if $monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "wasm-ccm.metadata" . | nindent 2 }}
    {{- with $monitoring.alerts.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "wasm-ccm.fullname" . }}-dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (include "wasm-ccm.labels" . | fromYaml) $monitoring.dashboard.labels | toYaml | nindent 4 }}
data:
  wasm-ccm.json: |
    {{- .Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
