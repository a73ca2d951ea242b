{{/*
What each built-in provider needs, in the shape of an entry of `plugins`. Each template takes
`root` and the user's `plugin`.
*/}}

{{- define "wasm-ccm.preset.talos" -}}
secrets:
  env-file:TALOSCONFIG: {{ include "wasm-ccm.talosSecret" .root }}/config
grant:
  roles: [instances, lifecycle]
  urls: ["https://*:50000"]
  env: [TALOS_ENDPOINTS]
  labels: [node.cloudprovider.kubernetes.io/*]
{{- end -}}

{{- define "wasm-ccm.preset.gce" -}}
grant:
  roles: [instances, lifecycle, routes, load-balancers]
  urls:
    - https://compute.googleapis.com/compute/v1
    # Not the rest of the metadata server, which holds secrets.
    - http://169.254.169.254/computeMetadata/v1/project/project-id
    - http://169.254.169.254/computeMetadata/v1/instance/zone
    - http://169.254.169.254/computeMetadata/v1/instance/network-interfaces/0/network
  credentials: [env-file:GOOGLE_APPLICATION_CREDENTIALS, metadata:google]
  env: [GCE_METADATA_HOST]
  configMaps: [kube-system/ingress-uid]
{{- end -}}

{{- define "wasm-ccm.preset.hcloud" -}}
secrets:
  env:HCLOUD_TOKEN: hcloud/token
  env:ROBOT_USER: hcloud/robot-user
  env:ROBOT_PASSWORD: hcloud/robot-password
grant:
  roles: [instances, lifecycle, routes, load-balancers]
  urls: [https://api.hetzner.cloud/v1, https://robot-ws.your-server.de]
  env: [HCLOUD_*, ROBOT_*]
{{- end -}}

{{/* A cluster that names no credentials gets its token from the Secret `proxmox-REGION`. */}}
{{- define "wasm-ccm.preset.proxmox" -}}
{{- $config := .plugin.config | default dict -}}
{{- if kindIs "string" $config }}{{ $config = fromYaml $config }}{{ end -}}
{{- if not $config.clusters -}}
  {{- fail "Proxmox needs plugins.proxmox.config.clusters, each with `url` and `region`, or existingConfigSecret" -}}
{{- end -}}
{{- $secrets := dict -}}
{{- $grant := dict "roles" (list "instances" "lifecycle") "urls" list "credentials" list -}}
{{- range $cluster := $config.clusters -}}
  {{- if or $cluster.token_secret $cluster.password -}}
    {{- fail "a Proxmox token_secret or password would end up in a ConfigMap: put token_id and token_secret in the Secret proxmox-REGION, or the whole config in existingConfigSecret" -}}
  {{- end -}}
  {{- $region := required "each Proxmox cluster needs a `region`" $cluster.region | toString -}}
  {{- $url := required "each Proxmox cluster needs a `url`" $cluster.url -}}
  {{- $_ := set $grant "urls" (concat $grant.urls (list $url) ($cluster.fallback_urls | default list)) -}}
  {{- if or $cluster.insecure $cluster.ca }}{{ $_ := set $grant "credentials" (list "tls:insecure") }}{{ end -}}
  {{- $secret := regexReplaceAll "[^a-z0-9]+" (lower $region) "-" | printf "proxmox-%s" | trimSuffix "-" -}}
  {{- range $key := list "token_id" "token_secret" -}}
    {{- if not (pick $cluster $key (printf "%s_file" $key) "username" "username_file") -}}
      {{- $_ := set $cluster (printf "%s_file" $key) (printf "/secrets/%s/%s" $secret $key) -}}
      {{- $_ := set $secrets (printf "file:/secrets/%s/%s" $secret $key) (printf "%s/%s" $secret $key) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- dict "config" $config "secrets" $secrets "grant" $grant | toYaml -}}
{{- end -}}
