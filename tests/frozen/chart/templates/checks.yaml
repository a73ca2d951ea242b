{{- /* Combinations of values that the schema cannot refuse with a useful message. Renders nothing. */ -}}
{{- if regexMatch "cloud-controller-manager$" .Values.image.repository -}}
  {{- fail (printf "image.repository %s is another controller's image: set it to where you pushed wasm-ccm" .Values.image.repository) -}}
{{- end -}}
{{- if eq .Values.provider .Values.lifecycleProvider -}}
  {{- fail "lifecycleProvider names a second provider: leave it empty, since `provider` judges its own nodes" -}}
{{- end -}}
{{- if .Values.existingConfigSecret -}}
  {{- if or .Values.lifecycleProvider (has .Values.provider (list "hcloud" "none")) -}}
    {{- fail "existingConfigSecret is for a lone talos, gce or proxmox provider: use plugins.NAME.config and plugins.NAME.secrets" -}}
  {{- end -}}
  {{- if or .Values.transformations (hasKey .Values.plugins .Values.provider) -}}
    {{- fail (printf "existingConfigSecret holds the provider's whole config: remove `transformations` and plugins.%s" .Values.provider) -}}
  {{- end -}}
{{- end -}}
{{- $valueFor := dict
  "--cloud-provider" "provider"
  "--controllers" "enabledControllers"
  "--secure-port" "service.containerPort"
  "--plugin-namespace" "pluginNamespace"
  "--leader-elect-resource-name" "leaderElection.leaseName"
  "--leader-elect-resource-namespace" "leaderElection.leaseNamespace" -}}
{{- range $argument := .Values.extraArgs -}}
  {{- with splitList "=" $argument | first | get $valueFor -}}
    {{- fail (printf "extraArgs has %s: set the value %s, which the RBAC rules and probes follow" $argument .) -}}
  {{- end -}}
{{- end -}}
