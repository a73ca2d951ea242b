{{/* What the host may do, by where it does it. */}}

{{- define "wasm-ccm.rules.cluster" -}}
{{- $controllers := include "wasm-ccm.controllers" . | fromJsonArray -}}
{{- $nodeVerbs := list "get" "list" "watch" -}}
{{- if without $controllers "route" "service" "node-csr-approval" }}{{ $nodeVerbs = append $nodeVerbs "patch" }}{{ end -}}
{{- if has "cloud-node-lifecycle" $controllers }}{{ $nodeVerbs = append $nodeVerbs "delete" }}{{ end -}}
- apiGroups: [""]
  resources: [nodes]
  verbs: [{{ join ", " $nodeVerbs }}]
{{- if or (has "cloud-node" $controllers) (has "route" $controllers) }}
- apiGroups: [""]
  resources: [nodes/status]
  verbs: [patch]
{{- end }}
{{- if has "service" $controllers }}
- apiGroups: [""]
  resources: [services]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [services/status]
  verbs: [patch]
{{- end }}
{{- if has "node-csr-approval" $controllers }}
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests]
  verbs: [list, watch]
- apiGroups: [certificates.k8s.io]
  resources: [certificatesigningrequests/approval]
  verbs: [update]
- apiGroups: [certificates.k8s.io]
  resources: [signers]
  resourceNames: [kubernetes.io/kubelet-serving]
  verbs: [approve]
{{- end }}
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
# To check who asks for /metrics.
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
{{- end -}}

{{- define "wasm-ccm.rules.config" -}}
{{- $secrets := list -}}
{{- range include "wasm-ccm.plugins" . | fromJson -}}
  {{- range .grant.secrets }}{{ $secrets = splitList "/" . | first | append $secrets }}{{ end -}}
  {{- with .grant.pullSecret }}{{ $secrets = append $secrets . }}{{ end -}}
{{- end -}}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ include "wasm-ccm.fullname" . }}]
  verbs: [get, list, watch]
{{- with $secrets }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: {{ uniq . | sortAlpha | toJson }}
  verbs: [get]
{{- end }}
{{- end -}}

{{- define "wasm-ccm.rules.plugins" -}}
# The leader keeps each plugin's status and last good version beside the plugins.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch, create, update, patch, delete]
{{- end -}}

{{- define "wasm-ccm.rules.lease" -}}
# RBAC cannot limit `create` by name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "wasm-ccm.lease" . }}]
  verbs: [get, list, watch, update]
{{- end -}}

{{- define "wasm-ccm.rules.client-ca" -}}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [extension-apiserver-authentication]
  verbs: [get, list, watch]
{{- end -}}

{{- define "wasm-ccm.rules.talos-endpoints" -}}
# To find the Talos API without cluster DNS.
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list]
{{- end -}}

{{- define "wasm-ccm.rules.cluster-id" -}}
# GCE names load balancers after the ID kept here. RBAC cannot limit `create` by name.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [create]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [ingress-uid]
  verbs: [get]
{{- end -}}
