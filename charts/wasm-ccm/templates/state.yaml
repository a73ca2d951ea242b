{{- $namespace := include "wasm-ccm.stateNamespace" . }}
{{- $pluginNamespace := include "wasm-ccm.pluginNamespace" . }}
{{- /* The value is missing after `helm upgrade --reuse-values` from a chart without it. */}}
{{- if and (ne (toString .Values.createStateNamespace) "false") (not (has $namespace (list .Release.Namespace $pluginNamespace))) }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
  labels:
    {{- include "wasm-ccm.labels" . | nindent 4 }}
  annotations:
    # The saved versions outlive a reinstall, which a terminating namespace would also block.
    helm.sh/resource-policy: keep
{{- end }}
---
# Tells the command line where the state is.
apiVersion: v1
kind: ConfigMap
metadata:
  name: wasm-ccm-state
  namespace: {{ $pluginNamespace }}
  labels:
    {{- include "wasm-ccm.labels" . | nindent 4 }}
data:
  namespace: {{ $namespace | quote }}
