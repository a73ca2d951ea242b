displayName: Talos
lease: cloud-controller-manager-talos
controllers: [cloud-node, node-csr-approval]
plugin:
  grant:
    roles: [instances, lifecycle]
    urls: ["https://*:50000"]
    env: [TALOS_ENDPOINTS]
    labels: [node.cloudprovider.kubernetes.io/*]
configFile:
  secretKey: ccm-config.yaml
  hasTransformations: true
nodeCIDRMaskSizeIPv6: 80
prometheusRules: monitoring/talos.yaml

# Talos names the Secret after its ServiceAccount resource.
templates:
  plugin: |
    secrets:
      env-file:TALOSCONFIG: {{ include "wasm-ccm.serviceAccount" . }}-talos-secrets/config
  volumes: |
    - name: talos-secrets
      mountPath: /var/run/secrets/talos.dev
      # The host starts without it, and says what is missing.
      secret: {secretName: {{ include "wasm-ccm.serviceAccount" . }}-talos-secrets, optional: true}
  identity: |
    {{- if .Values.talos.createServiceAccount -}}
    apiVersion: talos.dev/v1alpha1
    kind: ServiceAccount
    metadata:
      name: {{ include "wasm-ccm.serviceAccount" . }}-talos-secrets
      namespace: {{ .Release.Namespace }}
      labels:
        {{- include "wasm-ccm.labels" . | nindent 4 }}
    spec:
      roles: ["os:reader"]
    {{- end -}}
