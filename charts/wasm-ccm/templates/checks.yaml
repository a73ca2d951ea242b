{{- /* Combinations of values that the schema cannot refuse with a useful message. Renders nothing. */ -}}
{{- if regexMatch "cloud-controller-manager$" .Values.image.repository -}}
  {{- fail (printf "image.repository %s is another controller's image: set it to where you pushed wasm-ccm" .Values.image.repository) -}}
{{- end -}}
{{- if eq .Values.provider .Values.lifecycleProvider -}}
  {{- fail "lifecycleProvider names a second provider: leave it empty, since `provider` judges its own nodes" -}}
{{- end -}}

{{- $byFlag := include "wasm-ccm.providerByFlag" . | fromJson -}}
{{- $nameProxmox := "set provider: proxmox, or lifecycleProvider: proxmox to run it beside Talos" -}}
{{- if and .Values.existingConfigFile .Values.existingConfigSecret -}}
  {{- fail "existingConfigFile and existingConfigSecret both name the provider's config: remove one" -}}
{{- end -}}
{{- if and (.Values.config).clusters (ne $byFlag.name "proxmox") -}}
  {{- fail (printf "config.clusters is the Proxmox CCM's: %s, and leave out plugins.proxmox.config" $nameProxmox) -}}
{{- end -}}
{{- with $byFlag.name -}}
  {{- if has . (list "hcloud" "none") -}}
    {{- fail "existingConfigSecret and existingConfigFile are for talos, gce or proxmox: use plugins.NAME.config and plugins.NAME.secrets" -}}
  {{- end -}}
  {{- if and (eq . "talos") $.Values.transformations -}}
    {{- fail "existingConfigSecret or existingConfigFile holds the whole config of Talos: move `transformations` there" -}}
  {{- end -}}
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

{{- /* A forgotten --set-file leaves only a grant, and Helm would delete the running plugin. */ -}}
{{- range $name, $plugin := include "wasm-ccm.plugins" . | fromJson -}}
  {{- if and (not $plugin.source) (ne $name ($byFlag.name | default "")) -}}
    {{- $annotations := dig "metadata" "annotations" dict (lookup "v1" "ConfigMap" (include "wasm-ccm.pluginNamespace" $) $name) -}}
    {{- if and (eq (get $annotations "meta.helm.sh/release-name") $.Release.Name) (ne (get $annotations "helm.sh/resource-policy") "keep") -}}
      {{- fail (printf "plugins.%s has no `source` or `code`, so this upgrade would delete its ConfigMap: pass --set-file plugins.%s.code=FILE, or annotate the ConfigMap with helm.sh/resource-policy=keep to apply it yourself from now on" $name $name) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- $hetzner := list -}}
{{- range $path, $advice := dict
  "additionalTolerations" "tolerations"
  "args" "extraArgs, a list of --NAME=VALUE"
  "env" "extraEnvs, a list, but the token and Robot's login come from the Secret hcloud, or plugins.hcloud.secrets"
  "image.pullSecrets" "imagePullSecrets"
  "kind" "daemonSet.enabled"
  "monitoring.enabled" "nothing, since metrics are always served"
  "monitoring.podMonitor" "monitoring.serviceMonitor"
  "networking" "HCLOUD_NETWORK in extraEnvs (by default the key network of the Secret hcloud), and clusterCIDR (by default 10.244.0.0/16)"
  "robot" "ROBOT_ENABLED in extraEnvs"
  "selectorLabels" "nothing"
  "strategy" "updateStrategy" -}}
  {{- $parent := ternary (get $.Values (splitList "." $path | first)) $.Values (contains "." $path) -}}
  {{- if hasKey $parent (splitList "." $path | last) }}{{ $hetzner = printf "%s becomes %s" $path $advice | append $hetzner }}{{ end -}}
{{- end -}}
{{- with $hetzner -}}
  {{- fail (printf "these are the Hetzner chart's values, which `wasm-ccm migrate` translates. With provider: hcloud,\n  %s" (join "\n  " .)) -}}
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
    {{- fail (printf "extraArgs has %s: set the value %s, which the RBAC rules and probes follow" $argument .) -}}
  {{- end -}}
{{- end -}}
