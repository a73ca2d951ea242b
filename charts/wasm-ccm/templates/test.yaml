{{- define "wasm-ccm.testPod" -}}
{{- $hasKubeconfig := include "wasm-ccm.kubeconfig" . -}}
restartPolicy: Never
{{ include "wasm-ccm.placement" . }}
{{- /* Not the rest: an anti-affinity would keep it off every node that has a host. */}}
{{- with (include "wasm-ccm.nodeChoice" . | fromJson).affinity.nodeAffinity }}
affinity:
  {{- dict "nodeAffinity" . | toYaml | nindent 2 }}
{{- end }}
containers:
  - name: wait
    {{- include "wasm-ccm.container" . | nindent 4 }}
    args:
      - plugin
      - wait
      - --namespace={{ include "wasm-ccm.pluginNamespace" . }}
      - --timeout={{ (.Values.tests).timeout | default "2m" }}
      {{- if $hasKubeconfig }}
      - --kubeconfig=/etc/wasm-ccm/api/kubeconfig
      {{- end }}
      {{- range $name, $plugin := include "wasm-ccm.plugins" . | fromJson }}
      {{- if $plugin.source }}
      - {{ $name | quote }}
      {{- end }}
      {{- end }}
{{- if $hasKubeconfig }}
    volumeMounts:
      - {name: kubeconfig, mountPath: /etc/wasm-ccm/api, readOnly: true}
volumes:
  - name: kubeconfig
    configMap:
      name: {{ include "wasm-ccm.fullname" . }}
      items: [{key: kubeconfig, path: kubeconfig}]
{{- end }}
{{- end -}}

{{- $spec := include "wasm-ccm.testPod" . }}
apiVersion: v1
kind: Pod
metadata:
  # Named after its spec, which cannot be edited: `helm template | kubectl apply` applies hooks too.
  name: {{ include "wasm-ccm.fullname" . | trunc 49 }}-test-{{ sha256sum $spec | trunc 8 }}
  namespace: {{ .Release.Namespace }}
  labels:
    # Without the name label, or the Service and the DaemonSet would take it for a host.
    {{- omit (include "wasm-ccm.labels" . | fromYaml) "app.kubernetes.io/name" | toYaml | nindent 4 }}
    app.kubernetes.io/component: test
  annotations:
    helm.sh/hook: test
spec:
  {{- $spec | nindent 2 }}
