{{/* The lists of objects that rights.yaml names, as a JSON map. */}}
{{- define "wasm-ccm.rightsObjects" -}}
{{- $secrets := list -}}
{{- $configMaps := list -}}
{{- range include "wasm-ccm.plugins" . | fromJson -}}
  {{- range values (.grant.secrets | default dict) | concat (compact (list .grant.pullSecret)) -}}
    {{- $secrets = splitList "/" . | first | printf "%s/%s" $.Release.Namespace | append $secrets -}}
  {{- end -}}
  {{- range .grant.configMaps -}}
    {{- if regexMatch "^[^*/]+/[^*/]+$" . }}{{ $configMaps = append $configMaps . }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- $leaseNamespace := .Values.leaderElection.leaseNamespace -}}
{{- dict
  "hostConfig" (list (printf "%s/%s" .Release.Namespace (include "wasm-ccm.fullname" .)))
  "grantedSecrets" $secrets
  "grantedConfigMaps" $configMaps
  "pluginNamespace" (list (printf "%s/" (include "wasm-ccm.pluginNamespace" .)))
  "stateNamespace" (list (printf "%s/" (include "wasm-ccm.stateNamespace" .)))
  "leaseNamespace" (list (printf "%s/" $leaseNamespace))
  "electionLease" (list (printf "%s/%s" $leaseNamespace (include "wasm-ccm.lease" .)))
  "ledgerLease" (list (printf "%s/wasm-ccm-%s" $leaseNamespace (include "wasm-ccm.lease" .)))
  | toJson -}}
{{- end -}}

{{/* The rules that rights.yaml gives this release, as a JSON map by ROLE/NAMESPACE. */}}
{{- define "wasm-ccm.rules" -}}
{{- $features := include "wasm-ccm.controllers" . | fromJsonArray | concat (list "metrics" "client-ca") -}}
{{- $lists := include "wasm-ccm.rightsObjects" . | fromJson -}}
{{- $roles := dict -}}
{{- range $right := .Files.Get "rights.yaml" | fromYamlArray -}}
  {{- $needed := not $right.when -}}
  {{- range $right.when }}{{ $needed = or $needed (has . $features) }}{{ end -}}
  {{- if and $needed (or (not $right.builtin) (include "wasm-ccm.uses" (list $ $right.builtin))) -}}
    {{- $objects := $right.objects | default "/" -}}
    {{- $byNamespace := dict -}}
    {{- range ternary (list $objects) (get $lists $objects) (contains "/" $objects) -}}
      {{- $object := splitn "/" 2 . -}}
      {{- $_ := set $byNamespace $object._0 (append (get $byNamespace $object._0 | default list) $object._1) -}}
    {{- end -}}
    {{- range $namespace, $names := $byNamespace -}}
      {{- $rule := dict "apiGroups" (list ($right.group | default "")) "resources" (list $right.resource) "verbs" $right.verbs -}}
      {{- with compact $names }}{{ $_ := set $rule "resourceNames" (uniq . | sortAlpha) }}{{ end -}}
      {{- $role := printf "%s/%s" $right.role $namespace -}}
      {{- $_ := set $roles $role (append (get $roles $role | default list) $rule | uniq) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- toJson $roles -}}
{{- end -}}
