# What the host knows of this provider and of the Go CCM that it replaces.
title: Talos
nodeMaskSizeIPv6: 80
hints:
  kubelets:
    - "on Talos, in every machine config:"
    - "cluster: {externalCloudProvider: {enabled: true}}"
  other-ipam:
    - "on Talos, in the extraArgs of the document KubeControllerManagerConfig, or of cluster.controllerManager if there is none:"
    - 'controllers: "*,tokencleaner,-node-ipam-controller"'

image: talos-cloud-controller-manager
controllers: [cloud-node, cloud-node-lifecycle, nodeipam, node-csr-approval]
config: rules
variables: [TALOS_ENDPOINTS]
credentials:
  - source: env-file:TALOSCONFIG
    fileVariable: TALOSCONFIG
    issuer:
      apiVersion: talos.dev/v1alpha1
      kind: ServiceAccount
      path: /var/run/secrets/talos.dev/config
      secretSuffix: -talos-secrets
      chartValue: talos.createServiceAccount
      namespaceList: allowedKubernetesNamespaces in the control planes' machine config
      enable:
        - "set this in machine.features of every control plane's machine config, or the two lists in its KubeTalosAPIAccessConfig if it has that document:"
        - 'kubernetesTalosAPIAccess: {enabled: true, allowedRoles: ["os:reader"], allowedKubernetesNamespaces: [NAMESPACE]}'
differences:
  cloud-node:
    - Transformations also reach Nodes that are already initialized, and a label or annotation that they stop setting is removed.
    - A Node whose --node-ip is not its own machine's stays tainted.
    - A new Node on a cloud platform waits for the platform's provider ID.
    - An address on kube-ipvs0 or a pod bridge is no longer published.
    - The talosccm_* metrics come from recording rules, which monitoring.alerts.enabled adds.
  cloud-node-lifecycle:
    - The Node of an evicted GCP spot machine is deleted only with hostConfig.lifecycle.deleteEvicted.
  nodeipam:
    - New pod ranges take the mask sizes of KubeNetworkConfig, unless a flag gives them. Its default for IPv6, /64, counts only while no Node has a /80.
manual: docs/providers/talos.md
