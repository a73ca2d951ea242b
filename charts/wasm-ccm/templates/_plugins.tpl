{{/* The entries of `plugins` that other values stand for. */}}
{{- define "wasm-ccm.impliedPlugins" -}}
{{- if ne .Values.provider "none" }}
{{ .Values.provider }}:
  source: builtin:{{ .Values.provider }}
  {{- if .Values.lifecycleProvider }}
  roles: [instances]
  {{- end }}
{{- end }}
{{- with .Values.lifecycleProvider }}
{{ . }}:
  source: builtin:{{ . }}
  roles: {{ without (include "wasm-ccm.provider" (list $ .) | fromJson).plugin.grant.roles "instances" | toJson }}
  {{- /* A node that opened without it would keep the other provider's ID for good. */}}
  grant: {required: true}
{{- end }}
{{- with .Values.transformations }}
transformations:
  source: builtin:rules
  config: {{ dict "transformations" . | toJson }}
  grant:
    required: true
    labels: ["*"]
    annotations: ["*"]
    taints: ["*"]
    overrides: [zone, region, instance-type, provider-id, addresses]
{{- end }}
{{- end -}}

{{/* Merges `extra` into the grant `into`: lists are joined, and anything else is replaced. */}}
{{- define "wasm-ccm.widenGrant" -}}
{{- $into := .into -}}
{{- range $key, $value := .extra -}}
  {{- if kindIs "slice" $value }}{{ $value = concat (get $into $key | default list) $value | uniq }}{{ end -}}
  {{- $_ := set $into $key $value -}}
{{- end -}}
{{- end -}}

{{/*
Every plugin, with its whole grant and without its code, which JSON would damage. A JSON map by name.
One without a `source` has only a grant here: it runs by flag, or its ConfigMap is applied apart from the release.
*/}}
{{- define "wasm-ccm.plugins" -}}
{{- $implied := include "wasm-ccm.impliedPlugins" . | fromYaml -}}
{{- $byFlag := include "wasm-ccm.providerByFlag" . | fromJson -}}
{{- $providers := include "wasm-ccm.providers" . | fromJson -}}
{{- $plugins := dict -}}
{{- range $name := keys $implied .Values.plugins | uniq -}}
  {{- $base := get $implied $name | default dict -}}
  {{- $own := get $.Values.plugins $name | default dict -}}
  {{- $plugin := mergeOverwrite (omit $base "grant") (omit $own "grant" "code" | deepCopy) -}}
  {{- $isOnlyGrant := not (omit $own "grant" "secrets" "roles") -}}
  {{- $_ := set $plugin "source" ($plugin.source | default (ternary "" "inline" $isOnlyGrant)) -}}
  {{- if ne (eq $plugin.source "inline") (not (empty $own.code)) -}}
    {{- fail (printf "plugins.%s needs either a builtin: or oci:// `source`, or `code` (--set-file plugins.%s.code=FILE). If you apply its ConfigMap yourself, leave only `grant`, `secrets` and `roles` here" $name $name) -}}
  {{- end -}}

  {{- $preset := dict -}}
  {{- $grant := dict -}}
  {{- if hasPrefix "builtin:" $plugin.source }}{{ $_ := set $grant "trust" (list $plugin.source) }}{{ end -}}
  {{- if eq $name ($byFlag.name | default "") -}}
    {{- if not $isOnlyGrant -}}
      {{- fail (printf "%s has its whole config from existingConfigSecret, existingConfigFile or config: leave only `grant`, `secrets` and `roles` in plugins.%s" $name $name) -}}
    {{- end -}}
    {{- $_ := set $plugin "source" "" -}}
  {{- else if and (hasPrefix "builtin:" $plugin.source) (ne $plugin.source "builtin:rules") -}}
    {{- $provider := trimPrefix "builtin:" $plugin.source | get $providers -}}
    {{- if not $provider -}}
      {{- fail (printf "plugins.%s.source is %s, but the built-in plugins are %s and rules" $name $plugin.source (keys $providers | sortAlpha | join ", ")) -}}
    {{- end -}}
    {{- $preset = include "wasm-ccm.preset" (dict "root" $ "provider" $provider "plugin" $plugin) | fromJson -}}
  {{- end -}}
  {{- range list $preset.grant $base.grant $own.grant -}}
    {{- include "wasm-ccm.widenGrant" (dict "into" $grant "extra" .) -}}
  {{- end -}}
  {{- with $plugin.roles }}{{ $_ := set $grant "roles" . }}{{ end -}}
  {{- with mergeOverwrite dict ($preset.secrets | default dict) ($plugin.secrets | default dict) -}}
    {{- $_ := set $grant "secrets" . -}}
  {{- end -}}
  {{- if and (not $grant.trust) (or $grant.secrets $grant.credentials $grant.logins $grant.files (without ($grant.roles | default list) "policy")) -}}
    {{- fail (printf "plugins.%s has credentials or a provider's role: set plugins.%s.grant.trust to [sha256:DIGEST] as `wasm-ccm plugin inspect` shows it, or to [any]" $name $name) -}}
  {{- end -}}
  {{- with $preset.config }}{{ $_ := set $plugin "config" . }}{{ end -}}
  {{- $_ := set $plugins $name (set $plugin "grant" $grant) -}}
{{- end -}}
{{- toJson $plugins -}}
{{- end -}}

{{/* Whether the built-in plugin of a name runs. Takes a list of the root and that name. */}}
{{- define "wasm-ccm.uses" -}}
{{- $values := (first .).Values -}}
{{- $sources := list (printf "builtin:%s" $values.provider) (printf "builtin:%s" $values.lifecycleProvider) -}}
{{- range $values.plugins }}{{ $sources = append $sources .source }}{{ end -}}
{{- if has (printf "builtin:%s" (last .)) $sources }}true{{ end -}}
{{- end -}}
