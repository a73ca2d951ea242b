{{/* The pod. Nothing in it may depend on `plugins`, `transformations` or `hostConfig`: changing those restarts nothing. */}}

{{- define "wasm-ccm.args" -}}
- --v={{ .Values.logVerbosityLevel }}
- --controllers={{ include "wasm-ccm.controllers" . | fromJsonArray | join "," }}
- --host-config-map={{ include "wasm-ccm.fullname" . }}
- --plugin-namespace={{ include "wasm-ccm.pluginNamespace" . }}
- --plugin-cache-dir=/var/cache/wasm-ccm
- --leader-elect-resource-name={{ include "wasm-ccm.lease" . }}
- --leader-elect-resource-namespace={{ .Values.leaderElection.leaseNamespace }}
- --secure-port={{ .Values.service.containerPort }}
{{- if include "wasm-ccm.kubeconfig" . }}
- --kubeconfig=/etc/wasm-ccm/api/kubeconfig
- --authentication-kubeconfig=/etc/wasm-ccm/api/kubeconfig
- --authorization-kubeconfig=/etc/wasm-ccm/api/kubeconfig
{{- end }}
{{- if .Values.existingConfigSecret }}
- --cloud-provider={{ .Values.provider }}
- --cloud-config=/etc/wasm-ccm/cloud/config
{{- end }}
{{- with .Values.clusterCIDR }}
- {{ printf "--cluster-cidr=%s" . | quote }}
{{- end }}
{{- /* The Talos CCM's default, which the host knows only from --cloud-provider. */}}
{{- $hasMask := regexMatch "--node-cidr-mask-size(-ipv6)?[= ]" (join " " .Values.extraArgs) }}
{{- if and (eq .Values.provider "talos") (contains "nodeipam" (include "wasm-ccm.controllers" .)) (not $hasMask) }}
- --node-cidr-mask-size-ipv6=80
{{- end }}
{{- with .Values.extraArgs }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* The chart's own volumes, each with its mountPath. */}}
{{- define "wasm-ccm.volumes" -}}
- name: compiled-plugins
  mountPath: /var/cache/wasm-ccm
  emptyDir: {sizeLimit: 512Mi}
{{- if include "wasm-ccm.kubeconfig" . }}
- name: kubeconfig
  mountPath: /etc/wasm-ccm/api
  configMap:
    name: {{ include "wasm-ccm.fullname" . }}
    items: [{key: kubeconfig, path: kubeconfig}]
{{- end }}
{{- if .Values.existingConfigSecret }}
{{- $usualKey := get (dict "talos" "ccm-config.yaml" "proxmox" "config.yaml" "gce" "gce.conf") .Values.provider }}
- name: cloud-config
  mountPath: /etc/wasm-ccm/cloud
  secret:
    secretName: {{ .Values.existingConfigSecret | quote }}
    items: [{key: {{ .Values.existingConfigSecretKey | default $usualKey | quote }}, path: config}]
{{- if eq .Values.provider "talos" }}
- name: talos-secrets
  mountPath: /var/run/secrets/talos.dev
  # The host starts without it, and says what is missing.
  secret: {secretName: {{ include "wasm-ccm.talosSecret" . }}, optional: true}
{{- end }}
{{- end }}
{{- end -}}

{{- define "wasm-ccm.probe" -}}
httpGet:
  {{- if .root.Values.hostNetwork }}
  host: 127.0.0.1
  {{- end }}
  port: {{ .root.Values.service.containerPort }}
  path: {{ .path }}
  scheme: HTTPS
timeoutSeconds: 5
{{- end -}}

{{- define "wasm-ccm.pod" -}}
{{- $volumes := include "wasm-ccm.volumes" . | fromYamlArray -}}
metadata:
  labels:
    {{- merge (include "wasm-ccm.selectorLabels" . | fromYaml) .Values.podLabels | toYaml | nindent 4 }}
  annotations:
    {{- merge (dict "checksum/kubeconfig" (include "wasm-ccm.kubeconfig" . | sha256sum)) .Values.podAnnotations | toYaml | nindent 4 }}
spec:
  serviceAccountName: {{ include "wasm-ccm.serviceAccount" . }}
  hostNetwork: {{ .Values.hostNetwork }}
  dnsPolicy: {{ .Values.dnsPolicy }}
  enableServiceLinks: false
  {{- range $key, $value := pick .Values "priorityClassName" "imagePullSecrets" "nodeSelector" "affinity" }}
  {{- if $value }}
  {{- dict $key $value | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
    - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
    - {key: node.kubernetes.io/network-unavailable, operator: Exists, effect: NoSchedule}
    - {key: node.kubernetes.io/not-ready, operator: Exists}
    - {key: node.cilium.io/agent-not-ready, operator: Exists}
    - {key: CriticalAddonsOnly, operator: Exists}
    {{- with .Values.tolerations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- if not (include "wasm-ccm.isDaemonSet" .) }}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "wasm-ccm.selectorLabels" . | nindent 10 }}
  {{- end }}
  securityContext:
    {{- toYaml .Values.podSecurityContext | nindent 4 }}
  containers:
    # It declares no port: on the host network that would keep it off every node where the port is claimed.
    - name: wasm-ccm
      image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      args:
        {{- include "wasm-ccm.args" . | nindent 8 }}
      {{- with .Values.extraEnvs }}
      env:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      # Holds back the liveness probe while another process has the port, since the controllers work meanwhile.
      # Both ask for one path: a Go CCM on the port would pass /healthz, and then fail /livez.
      startupProbe:
        {{- include "wasm-ccm.probe" (dict "root" . "path" "/livez") | nindent 8 }}
        periodSeconds: 2
        failureThreshold: 1000000
      livenessProbe:
        {{- include "wasm-ccm.probe" (dict "root" . "path" "/livez") | nindent 8 }}
        periodSeconds: 20
      readinessProbe:
        {{- include "wasm-ccm.probe" (dict "root" . "path" "/readyz") | nindent 8 }}
        periodSeconds: 5
      securityContext:
        {{- toYaml .Values.securityContext | nindent 8 }}
      resources:
        {{- toYaml .Values.resources | nindent 8 }}
      volumeMounts:
        {{- range $volumes }}
        - {name: {{ .name }}, mountPath: {{ .mountPath }}, readOnly: {{ not .emptyDir }}}
        {{- end }}
        {{- with .Values.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    {{- range $volumes }}
    {{- omit . "mountPath" | list | toYaml | nindent 4 }}
    {{- end }}
    {{- with .Values.extraVolumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end -}}
