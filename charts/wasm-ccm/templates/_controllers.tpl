{{/* The controllers that run, by their short names, as a JSON list. Flags and RBAC both follow it. */}}
{{- define "wasm-ccm.controllers" -}}
{{- $short := dict
  "cloud-node-controller" "cloud-node"
  "cloud-node-lifecycle-controller" "cloud-node-lifecycle"
  "node-route-controller" "route"
  "service-lb-controller" "service"
  "node-ipam-controller" "nodeipam"
  "certificatesigningrequest-approving-controller" "node-csr-approval" -}}

{{- $first := include "wasm-ccm.provider" (list . .Values.provider) | fromJson -}}
{{- $second := include "wasm-ccm.provider" (list . .Values.lifecycleProvider) | fromJson -}}
{{- $offered := $first.controllers | default (list "cloud-node" "cloud-node-lifecycle") -}}
{{- $offered = without ($second.controllers | default list) "node-csr-approval" "nodeipam" | concat $offered -}}
{{- $extraArgs := join " " .Values.extraArgs -}}
{{- if not (or .Values.clusterCIDR (contains "--cluster-cidr" $extraArgs)) }}{{ $offered = without $offered "route" }}{{ end -}}
{{- if not (contains "--allocate-node-cidrs" $extraArgs) }}{{ $offered = without $offered "nodeipam" }}{{ end -}}
{{- $usual := list -}}
{{- range list "cloud-node" "cloud-node-lifecycle" "node-csr-approval" "service" "route" "nodeipam" -}}
  {{- if has . $offered }}{{ $usual = append $usual . }}{{ end -}}
{{- end -}}

{{- $on := list -}}
{{- $off := list -}}
{{- range .Values.enabledControllers | default $usual -}}
  {{- $name := trimPrefix "-" . -}}
  {{- $name = get $short $name | default $name -}}
  {{- if eq . "*" -}}
    {{- /* Upstream's `*` has lifecycle, but not CSR approval. */ -}}
    {{- $on = concat $on (without $usual "node-csr-approval") (list "cloud-node-lifecycle") -}}
  {{- else if hasPrefix "-" . -}}
    {{- $off = append $off $name -}}
  {{- else -}}
    {{- $on = append $on $name -}}
  {{- end -}}
{{- end -}}
{{- /* A list that was written for one CCM must not silently drop the work of the second. */ -}}
{{- $unmentioned := ternary (without $usual "cloud-node" "node-csr-approval" "nodeipam") list (not (empty .Values.lifecycleProvider)) -}}
{{- range concat $on $off }}{{ $unmentioned = without $unmentioned . }}{{ end -}}
{{- with $unmentioned -}}
  {{- fail (printf "enabledControllers leaves out work of the lifecycleProvider %s: add %s, or -NAME for each that is to stay off" $.Values.lifecycleProvider (join ", " .)) -}}
{{- end -}}
{{- range $off }}{{ $on = without $on . }}{{ end -}}
{{- if not $on }}{{ fail "enabledControllers leaves no controller to run: name one, or add \"*\"" }}{{ end -}}
{{- $on | uniq | toJson -}}
{{- end -}}
