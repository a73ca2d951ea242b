# Every right that the host uses. The chart's roles and `wasm-ccm doctor` are both made from this table.
#
#   role:     the end of the role's name. It is a Role in each namespace of `objects`, else a ClusterRole.
#   objects:  NAMESPACE/NAME, where either may be empty; or the name of a list of those that the install supplies.
#   when:     needed only if one of these controllers or features is on.
#   builtin:  needed only with this built-in plugin.
#   optional: what is lost without it, if the controllers work all the same.

- role: cluster
  resource: nodes
  verbs: [get, list, watch]
- role: cluster
  when: [cloud-node, cloud-node-lifecycle, nodeipam]
  resource: nodes
  verbs: [patch]
- role: cluster
  when: [cloud-node-lifecycle]
  resource: nodes
  verbs: [delete]
- role: cluster
  when: [cloud-node, route]
  resource: nodes/status
  verbs: [patch]
- role: cluster
  when: [service]
  resource: services
  verbs: [list, watch]
- role: cluster
  when: [service]
  resource: services/status
  verbs: [patch]
- role: cluster
  when: [node-csr-approval]
  group: certificates.k8s.io
  resource: certificatesigningrequests
  verbs: [list, watch]
- role: cluster
  when: [node-csr-approval]
  group: certificates.k8s.io
  resource: certificatesigningrequests/approval
  verbs: [update]
- role: cluster
  when: [node-csr-approval]
  group: certificates.k8s.io
  resource: signers
  objects: /kubernetes.io/kubelet-serving
  verbs: [approve]
- role: cluster
  resource: events
  verbs: [create, patch]
  optional: no Event says why something waits
- role: cluster
  when: [metrics]
  group: authentication.k8s.io
  resource: tokenreviews
  verbs: [create]
  optional: /metrics cannot check its callers
- role: cluster
  when: [metrics]
  group: authorization.k8s.io
  resource: subjectaccessreviews
  verbs: [create]
  optional: /metrics cannot check its callers
- role: client-ca
  when: [client-ca]
  resource: configmaps
  objects: kube-system/extension-apiserver-authentication
  verbs: [get]
  optional: /metrics knows no client certificate

- role: config
  resource: configmaps
  objects: hostConfig
  verbs: [get, list, watch]
- role: config
  resource: secrets
  objects: grantedSecrets
  verbs: [get]
- role: plugins
  resource: configmaps
  objects: pluginNamespace
  verbs: [get, list, watch]
- role: state
  resource: configmaps
  objects: stateNamespace
  verbs: [get, list, watch, create, update, patch, delete]

# RBAC cannot limit a plain `create` by name.
- role: lease
  group: coordination.k8s.io
  resource: leases
  objects: leaseNamespace
  verbs: [create]
- role: lease
  group: coordination.k8s.io
  resource: leases
  objects: electionLease
  verbs: [get, update]
- role: lease
  group: coordination.k8s.io
  resource: leases
  objects: electionLease
  verbs: [list, watch]
  optional: a standby takes over later
- role: lease
  group: coordination.k8s.io
  resource: leases
  objects: ledgerLease
  verbs: [get, list, watch, update]

- role: talos-endpoints
  builtin: talos
  group: discovery.k8s.io
  resource: endpointslices
  objects: default/
  verbs: [list]
  optional: talos.default is found only through cluster DNS

- role: cluster-id
  when: [service]
  resource: configmaps
  objects: grantedConfigMaps
  verbs: [get]
- role: cluster-id
  when: [service]
  builtin: gce
  resource: configmaps
  objects: kube-system/ingress-uid
  verbs: [get]
# The host creates it by server-side apply, which RBAC does limit by name.
- role: cluster-id
  when: [service]
  builtin: gce
  resource: configmaps
  objects: kube-system/ingress-uid
  verbs: [create, patch]
  optional: a cluster without the ConfigMap ingress-uid gets no load balancers
