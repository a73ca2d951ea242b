{{- $namespace := include "wasm-ccm.pluginNamespace" . }}
{{- if and .Values.createPluginNamespace (ne $namespace .Release.Namespace) }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
  labels:
    {{- include "wasm-ccm.labels" . | nindent 4 }}
{{- end }}
{{- range $name, $plugin := include "wasm-ccm.plugins" . | fromJson }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name | quote }}
  namespace: {{ $namespace }}
  labels:
    {{- include "wasm-ccm.labels" $ | nindent 4 }}
    wasm-ccm.io/plugin: "true"
  {{- with $plugin.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{- $data := dict "plugin.yaml" (pick $plugin "source" "order" "nodeSelector" "roles" "loadBalancerClasses" | toYaml | printf "%s\n") }}
  {{- with $plugin.config }}
  {{- $_ := set $data "config" (ternary . (toYaml . | printf "%s\n") (kindIs "string" .)) }}
  {{- end }}
  {{- toYaml $data | nindent 2 }}
{{- if eq $plugin.source "inline" }}
{{- $code := (get $.Values.plugins $name).code }}
binaryData:
  plugin.wasm: {{ ternary (nospace $code) (b64enc $code) (regexMatch `^[A-Za-z0-9+/=\s]+$` $code) }}
{{- end }}
{{- end }}
