{{- if .Values.rbac.create }}
{{- $namespaces := dict
  "cluster" ""
  "config" .Release.Namespace
  "plugins" (include "wasm-ccm.pluginNamespace" .)
  "lease" .Values.leaderElection.leaseNamespace
  "client-ca" "kube-system" }}
{{- if include "wasm-ccm.uses" (list . "talos") }}{{ $_ := set $namespaces "talos-endpoints" "default" }}{{ end }}
{{- if and (include "wasm-ccm.uses" (list . "gce")) (include "wasm-ccm.controllers" . | fromJsonArray | has "service") }}
{{- $_ := set $namespaces "cluster-id" "kube-system" }}
{{- end }}
{{- range $purpose, $namespace := $namespaces }}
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
  {{- include (printf "wasm-ccm.rules.%s" $purpose) $ | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
