{{- if .Values.rbac.create }}
{{- range $role, $rules := include "wasm-ccm.rules" . | fromJson }}
{{- $purpose := splitList "/" $role | first }}
{{- $namespace := splitList "/" $role | last }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $name := printf "%s:%s" (include "wasm-ccm.fullname" $) $purpose }}
{{- range $binding := list false true }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}{{ if $binding }}Binding{{ end }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ . }}
  {{- end }}
  labels:
    {{- include "wasm-ccm.labels" $ | nindent 4 }}
{{- if $binding }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "wasm-ccm.serviceAccount" $ }}
    namespace: {{ $.Release.Namespace }}
{{- else }}
rules:
  {{- range $rules }}
  - apiGroups: {{ toJson .apiGroups }}
    resources: {{ toJson .resources }}
    {{- with .resourceNames }}
    resourceNames: {{ toJson . }}
    {{- end }}
    verbs: [{{ join ", " .verbs }}]
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
