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
