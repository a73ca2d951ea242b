{{- $grants := dict }}
{{- range $name, $plugin := include "wasm-ccm.plugins" . | fromJson }}
{{- with $plugin.grant }}{{ $_ := set $grants $name . }}{{ end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "wasm-ccm.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- set (deepCopy .Values.hostConfig) "grants" $grants | toYaml | nindent 4 }}
  {{- with include "wasm-ccm.kubeconfig" . }}
  kubeconfig: |
    {{- . | nindent 4 }}
  {{- end }}
{{- with include "wasm-ccm.providerByFlag" . | fromJson }}
{{- if .isOwn }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .secret }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "wasm-ccm.labels" $ | nindent 4 }}
data:
  {{ .key }}: {{ toYaml $.Values.config | b64enc }}
{{- end }}
{{- end }}
