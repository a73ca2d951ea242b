{{- if .Values.serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "wasm-ccm.serviceAccount" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "wasm-ccm.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- range $name, $provider := include "wasm-ccm.providers" . | fromJson }}
{{- if and ($provider.templates).identity (include "wasm-ccm.uses" (list $ $name)) }}
{{- with tpl $provider.templates.identity $ }}
---
{{ . }}
{{- end }}
{{- end }}
{{- end }}
