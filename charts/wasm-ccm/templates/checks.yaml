{{- /* Combinations of values that the schema cannot refuse with a useful message. Renders nothing. */ -}}
{{- if regexMatch "cloud-controller-manager$" .Values.image.repository -}}
  {{- fail (printf "image.repository %s is another controller's image: set it to where you pushed wasm-ccm" .Values.image.repository) -}}
{{- end -}}
{{- if eq .Values.provider .Values.lifecycleProvider -}}
  {{- fail "lifecycleProvider names a second provider: leave it empty, since `provider` judges its own nodes" -}}
{{- end -}}

{{- $byFlag := include "wasm-ccm.providerByFlag" . | fromJson -}}
{{- if and .Values.existingConfigFile .Values.existingConfigSecret -}}
  {{- fail "existingConfigFile and existingConfigSecret both name the provider's config: remove one" -}}
{{- end -}}
{{- $providers := include "wasm-ccm.providers" . | fromJson -}}
{{- $withConfigFile := list -}}
{{- range $name, $provider := $providers -}}
  {{- if $provider.configFile }}{{ $withConfigFile = append $withConfigFile $name }}{{ end -}}
  {{- with ($provider.templates).checks }}{{ $_ := tpl . $ }}{{ end -}}
{{- end -}}
{{- with $byFlag.name -}}
  {{- if not (has . $withConfigFile) -}}
    {{- fail (printf "existingConfigSecret and existingConfigFile are for %s: use plugins.NAME.config and plugins.NAME.secrets" (join ", " $withConfigFile)) -}}
  {{- end -}}
  {{- $provider := get $providers . -}}
  {{- if and $provider.configFile.hasTransformations $.Values.transformations -}}
    {{- fail (printf "existingConfigSecret or existingConfigFile holds the whole config of %s: move `transformations` there" $provider.displayName) -}}
  {{- end -}}
{{- end -}}

{{- /* A forgotten --set-file leaves only a grant, and Helm would delete the running plugin. */ -}}
{{- range $name, $plugin := include "wasm-ccm.plugins" . | fromJson -}}
  {{- if and (not $plugin.source) (ne $name ($byFlag.name | default "")) -}}
    {{- $annotations := dig "metadata" "annotations" dict (lookup "v1" "ConfigMap" (include "wasm-ccm.pluginNamespace" $) $name) -}}
    {{- if and (eq (get $annotations "meta.helm.sh/release-name") $.Release.Name) (ne (get $annotations "helm.sh/resource-policy") "keep") -}}
      {{- fail (printf "plugins.%s has no `source` or `code`, so this upgrade would delete its ConfigMap: pass --set-file plugins.%s.code=FILE, or annotate the ConfigMap with helm.sh/resource-policy=keep to apply it yourself from now on" $name $name) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- range $name, $provider := $providers -}}
  {{- $found := list -}}
  {{- range $path, $advice := $provider.upstreamValues -}}
    {{- $parent := ternary (get $.Values (splitList "." $path | first)) $.Values (contains "." $path) -}}
    {{- if hasKey $parent (splitList "." $path | last) }}{{ $found = printf "%s becomes %s" $path $advice | append $found }}{{ end -}}
  {{- end -}}
  {{- with $found -}}
    {{- fail (printf "these are the %s chart's values, which `wasm-ccm migrate` translates. With provider: %s,\n  %s" $provider.displayName $name (join "\n  " .)) -}}
  {{- end -}}
{{- end -}}

{{- $valueFor := dict
  "--cloud-provider" "provider"
  "--controllers" "enabledControllers"
  "--secure-port" "service.containerPort"
  "--plugin-namespace" "pluginNamespace"
  "--state-namespace" "stateNamespace"
  "--leader-elect-resource-name" "leaderElection.leaseName"
  "--leader-elect-resource-namespace" "leaderElection.leaseNamespace" -}}
{{- range $argument := .Values.extraArgs -}}
  {{- with splitList "=" $argument | first | get $valueFor -}}
    {{- fail (printf "extraArgs has %s: set the value %s, which the rest of the chart follows" $argument .) -}}
  {{- end -}}
{{- end -}}
