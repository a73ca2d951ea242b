{{/* What differs by provider is in providers/NAME.yaml. providers/README.md has the format. */}}

{{/* Every built-in provider, as a JSON map by name. Fails if the values choose one that is not there. */}}
{{- define "wasm-ccm.providers" -}}
{{- $providers := dict -}}
{{- $withLifecycle := list -}}
{{- range $path, $_ := .Files.Glob "providers/*.yaml" -}}
  {{- $name := base $path | trimSuffix ".yaml" -}}
  {{- $provider := $.Files.Get $path | fromYaml -}}
  {{- with $provider.Error }}{{ fail (printf "%s: %s" $path .) }}{{ end -}}
  {{- range list "displayName" "lease" "controllers" "plugin" -}}
    {{- if not (get $provider .) }}{{ fail (printf "%s needs `%s`: see providers/README.md" $path .) }}{{ end -}}
  {{- end -}}
  {{- $_ := set $providers $name $provider -}}
  {{- if has "cloud-node-lifecycle" $provider.controllers }}{{ $withLifecycle = append $withLifecycle $name }}{{ end -}}
{{- end -}}
{{- if not (or (eq .Values.provider "none") (hasKey $providers .Values.provider)) -}}
  {{- fail (printf "provider %q is not built in: use one of %s, or none" .Values.provider (keys $providers | sortAlpha | join ", ")) -}}
{{- end -}}
{{- if and .Values.lifecycleProvider (not (has .Values.lifecycleProvider $withLifecycle)) -}}
  {{- fail (printf "lifecycleProvider cannot be %q: use one of %s" .Values.lifecycleProvider (join ", " $withLifecycle)) -}}
{{- end -}}
{{- toJson $providers -}}
{{- end -}}

{{/* One provider as JSON, or an empty map. Takes a list of the root and a name. */}}
{{- define "wasm-ccm.provider" -}}
{{- get (include "wasm-ccm.providers" (first .) | fromJson) (last . | default "") | default dict | toJson -}}
{{- end -}}

{{/* A provider's defaults for an entry of `plugins`, as JSON. Takes `root`, the `provider` and the user's `plugin`. */}}
{{- define "wasm-ccm.preset" -}}
{{- $context := set (omit .root "plugin") "plugin" .plugin -}}
{{- $computed := dict -}}
{{- with (.provider.templates).plugin }}{{ $computed = tpl . $context | fromYaml }}{{ end -}}
{{- mergeOverwrite (deepCopy .provider.plugin) $computed | toJson -}}
{{- end -}}
