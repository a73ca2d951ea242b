displayName: an inventory
lease: cloud-controller-manager
controllers: [cloud-node, cloud-node-lifecycle]
plugin:
  grant:
    roles: [instances, lifecycle]

templates:
  # It is granted its list's URL and its taints, and the roles that its config calls for.
  plugin: |
    {{- $config := .plugin.config | default dict -}}
    {{- if kindIs "string" $config }}{{ $config = fromYaml $config }}{{ end -}}
    {{- with $config.Error }}{{ fail (printf "the config of builtin:inventory is not YAML: %s" .) }}{{ end -}}
    {{- $url := required "builtin:inventory needs plugins.NAME.config with a `url`: see examples/netbox.yaml" $config.url -}}
    {{- $grant := dict "urls" (list (splitList "?" $url | first | trim | trimSuffix "/")) "roles" (list "policy") -}}
    {{- if $config.provider }}{{ $_ := set $grant "roles" (list "instances" "lifecycle") }}{{ end -}}
    {{- with $config.taints -}}
      {{- $_ := set $grant "roles" (append $grant.roles "policy" | uniq) -}}
      {{- $_ := set $grant "taints" (keys . | sortAlpha) -}}
    {{- end -}}
    {{- dict "grant" $grant | toYaml -}}
  checks: |
    {{- if has "inventory" (list .Values.provider .Values.lifecycleProvider) -}}
      {{- $config := (.Values.plugins.inventory).config | default dict -}}
      {{- if kindIs "string" $config }}{{ $config = fromYaml $config }}{{ end -}}
      {{- if not (or $config.provider $config.Error) -}}
        {{- fail "an inventory as the provider needs `provider` in plugins.inventory.config: see examples/inventory.yaml" -}}
      {{- end -}}
    {{- end -}}
