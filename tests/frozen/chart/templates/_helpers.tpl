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

{{/* Talos names the Secret after its ServiceAccount resource. */}}
{{- define "wasm-ccm.talosSecret" -}}
{{- include "wasm-ccm.serviceAccount" . }}-talos-secrets
{{- end -}}

{{- define "wasm-ccm.pluginNamespace" -}}
{{- .Values.pluginNamespace | default .Release.Namespace -}}
{{- end -}}

{{- define "wasm-ccm.lease" -}}
{{- $upstream := dict
  "talos" "cloud-controller-manager-talos"
  "proxmox" "cloud-controller-manager-proxmox"
  "gce" "cloud-controller-manager"
  "hcloud" "cloud-controller-manager" -}}
{{- .Values.leaderElection.leaseName | default (get $upstream .Values.provider) | default (include "wasm-ccm.fullname" .) -}}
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
{{- if $host -}}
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
