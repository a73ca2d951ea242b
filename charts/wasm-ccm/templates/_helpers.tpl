{{/* Names and labels. */}}

{{- define "wasm-ccm.name" -}}
{{- .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "wasm-ccm.fullname" -}}
{{- $name := include "wasm-ccm.name" . -}}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) -}}
{{- .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "wasm-ccm.selectorLabels" -}}
app.kubernetes.io/name: {{ include "wasm-ccm.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "wasm-ccm.labels" -}}
{{ include "wasm-ccm.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* The metadata of an object that bears the release's name. Further labels may follow it. */}}
{{- define "wasm-ccm.metadata" -}}
name: {{ include "wasm-ccm.fullname" . }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "wasm-ccm.labels" . | nindent 2 }}
{{- end -}}

{{- define "wasm-ccm.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (ternary (include "wasm-ccm.fullname" .) "default" .Values.serviceAccount.create) -}}
{{- end -}}

{{- define "wasm-ccm.pluginNamespace" -}}
{{- .Values.pluginNamespace | default .Release.Namespace -}}
{{- end -}}

{{- define "wasm-ccm.stateNamespace" -}}
{{- .Values.stateNamespace | default (include "wasm-ccm.fullname" . | replace "." "-" | trunc 57 | printf "%s-state") -}}
{{- end -}}

{{/*
The provider that runs as with --cloud-provider, since its config is a file, as JSON: its `name`, the file's `path`,
and the `secret` and `key` that the chart mounts there. Empty if every provider is a ConfigMap.
*/}}
{{- define "wasm-ccm.providerByFlag" -}}
{{- $providers := include "wasm-ccm.providers" . | fromJson -}}
{{- $name := .Values.provider -}}
{{- with .Values.lifecycleProvider -}}
  {{- if and (get $providers .).configFile (not (get $.Values.plugins . | default dict).config) }}{{ $name = . }}{{ end -}}
{{- end -}}
{{- $mounted := dict "name" $name "path" "/etc/wasm-ccm/cloud/config" -}}
{{- if .Values.existingConfigFile -}}
  {{- dict "name" $name "path" .Values.existingConfigFile | toJson -}}
{{- else if .Values.existingConfigSecret -}}
  {{- dict "secret" .Values.existingConfigSecret "key" (.Values.existingConfigSecretKey | default (dig $name "configFile" "secretKey" "" $providers)) | merge $mounted | toJson -}}
{{- else if (.Values.config).clusters -}}
  {{- dict "secret" (printf "%s-config" (include "wasm-ccm.fullname" .)) "key" "config.yaml" "isOwn" true | merge $mounted | toJson -}}
{{- else -}}
  {}
{{- end -}}
{{- end -}}

{{- define "wasm-ccm.lease" -}}
{{- $provider := include "wasm-ccm.provider" (list . .Values.provider) | fromJson -}}
{{- .Values.leaderElection.leaseName | default $provider.lease | default (include "wasm-ccm.fullname" .) -}}
{{- end -}}

{{- define "wasm-ccm.isDaemonSet" -}}
{{- if or .Values.daemonSet.enabled .Values.useDaemonSet }}true{{ end -}}
{{- end -}}

{{/* The kubeconfig that leads straight to an API server, or nothing to use the `kubernetes` Service. */}}
{{- define "wasm-ccm.kubeconfig" -}}
{{- $host := .Values.apiServer.host | default .Values.daemonSet.k8s.serviceHost | default (ternary "127.0.0.1" "" .Values.hostNetwork) -}}
{{- $port := int .Values.apiServer.port -}}
{{- if eq $port 6443 }}{{ $port = int .Values.daemonSet.k8s.servicePort }}{{ end -}}
{{- if contains ":" $host }}{{ $host = printf "[%s]" (trimAll "[]" $host) }}{{ end -}}
{{- if and $host (not .Values.apiServer.inCluster) -}}
apiVersion: v1
kind: Config
current-context: pod
contexts:
  - name: pod
    context: {cluster: local, user: pod, namespace: {{ .Release.Namespace | quote }}}
clusters:
  - name: local
    cluster:
      server: {{ printf "https://%s:%d" $host $port | quote }}
      certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
      {{- if regexMatch `^(localhost|[0-9.]+|\[.*\])$` $host }}
      # Every API server's certificate has this name; not all have its addresses.
      tls-server-name: kubernetes.default.svc
      {{- end }}
users:
  - name: pod
    user:
      tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
{{- end -}}
{{- end -}}
