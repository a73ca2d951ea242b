displayName: Proxmox
lease: cloud-controller-manager-proxmox
controllers: [cloud-node, cloud-node-lifecycle]
plugin:
  grant:
    roles: [instances, lifecycle]
configFile:
  secretKey: config.yaml

templates:
  # A cluster that names no credentials gets its token from the Secret `proxmox-REGION`.
  plugin: |
    {{- $config := .plugin.config | default dict -}}
    {{- if kindIs "string" $config }}{{ $config = fromYaml $config }}{{ end -}}
    {{- if not $config.clusters -}}
      {{- fail "Proxmox needs plugins.proxmox.config.clusters, each with `url` and `region`, or its whole config file in existingConfigSecret" -}}
    {{- end -}}
    {{- $secrets := dict -}}
    {{- $grant := dict "urls" list "credentials" list -}}
    {{- range $cluster := $config.clusters -}}
      {{- if or $cluster.token_secret $cluster.password -}}
        {{- fail "a token_secret or password in plugins.proxmox.config would end up in a ConfigMap: put token_id and token_secret in the Secret proxmox-REGION, or the whole config in existingConfigSecret or config" -}}
      {{- end -}}
      {{- $region := required "each of plugins.proxmox.config.clusters needs a `region`" $cluster.region | toString -}}
      {{- $url := required "each of plugins.proxmox.config.clusters needs a `url`" $cluster.url -}}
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
  checks: |
    {{- $byFlag := include "wasm-ccm.providerByFlag" . | fromJson -}}
    {{- $nameProxmox := "set provider: proxmox, or lifecycleProvider: proxmox to run it beside Talos" -}}
    {{- if and (.Values.config).clusters (ne $byFlag.name "proxmox") -}}
      {{- fail (printf "config.clusters is the Proxmox CCM's: %s, and leave out plugins.proxmox.config" $nameProxmox) -}}
    {{- end -}}
    {{- if and .Values.existingConfigSecret (eq $byFlag.name "talos") -}}
      {{- /* The Proxmox chart has the same value, and no `provider`. Without a cluster, only the name can tell. */ -}}
      {{- $data := (lookup "v1" "Secret" .Release.Namespace $byFlag.secret).data | default dict -}}
      {{- $config := get $data $byFlag.key | default (get $data "config.yaml") | b64dec -}}
      {{- $isNamedSo := and (not $data) (contains "proxmox-c" $byFlag.secret) (ne .Values.existingConfigSecretKey "ccm-config.yaml") -}}
      {{- if or $isNamedSo (regexMatch "(?m)^clusters:" $config) -}}
        {{- fail (printf "existingConfigSecret %s is the Proxmox CCM's, but would go to Talos: %s" $byFlag.secret $nameProxmox) -}}
      {{- end -}}
    {{- end -}}
