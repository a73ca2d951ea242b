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
{{- if and (include "wasm-ccm.uses" (list . "talos")) .Values.talos.createServiceAccount }}
---
apiVersion: talos.dev/v1alpha1
kind: ServiceAccount
metadata:
  name: {{ include "wasm-ccm.talosSecret" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "wasm-ccm.labels" . | nindent 4 }}
spec:
  roles: ["os:reader"]
{{- end }}
