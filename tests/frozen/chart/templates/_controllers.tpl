{{/* The controllers that run, by their short names, as a JSON list. Flags and RBAC both follow it. */}}
{{- define "wasm-ccm.controllers" -}}
{{- $short := dict
  "cloud-node-controller" "cloud-node"
  "cloud-node-lifecycle-controller" "cloud-node-lifecycle"
  "node-route-controller" "route"
  "service-lb-controller" "service"
  "node-ipam-controller" "nodeipam"
  "certificatesigningrequest-approving-controller" "node-csr-approval" -}}

{{- $clouds := list .Values.provider .Values.lifecycleProvider -}}
{{- $usual := list "cloud-node" -}}
{{- if or (ne .Values.provider "talos") .Values.lifecycleProvider }}{{ $usual = append $usual "cloud-node-lifecycle" }}{{ end -}}
{{- if eq .Values.provider "talos" }}{{ $usual = append $usual "node-csr-approval" }}{{ end -}}
{{- if or (has "gce" $clouds) (has "hcloud" $clouds) -}}
  {{- $usual = append $usual "service" -}}
  {{- if or .Values.clusterCIDR (contains "--cluster-cidr" (join " " .Values.extraArgs)) }}{{ $usual = append $usual "route" }}{{ end -}}
{{- end -}}
{{- if and (eq .Values.provider "gce") (contains "--allocate-node-cidrs" (join " " .Values.extraArgs)) -}}
  {{- $usual = append $usual "nodeipam" -}}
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
{{- range $off }}{{ $on = without $on . }}{{ end -}}
{{- if not $on }}{{ fail "enabledControllers leaves no controller to run: name one, or add \"*\"" }}{{ end -}}
{{- $on | uniq | toJson -}}
{{- end -}}
