# Every field of the first release's host config.
grants:
  talos:
    trust: [builtin:talos]
    roles: [instances, lifecycle]
    urls: ["https://127.0.0.1:*"]
    credentials: [env-file:TALOSCONFIG]
    labels: [node.cloudprovider.kubernetes.io/*]
  team:
    taints: [example.com/*]
    required: true
  unused:
    trust: [any, "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"]
    roles: [policy, routes, load-balancers]
    urls: ["https://*.cloud.test/v1"]
    secrets: {"env:TOKEN": cloud/token}
    env: [CLOUD_*]
    configMaps: [kube-system/ingress-uid]
    annotations: [example.kubernetes.io/note]
    overrides: [zone, region, instance-type, addresses]
    registries: [registry.test/team]
    pullSecret: team-registry
    limits: {deadline: 1m30s, memory: 1Gi, requests: 5, replySize: 2Mi, logLines: 7, cacheSize: 3Ki}
nodes: {updateTopology: true, removalGrace: 1h}
swap: {maxNoExecutePercent: 50, sampleSize: 4}
lifecycle:
  gracePeriod: 2m
  confirmAfter: 500ms
  budget: {nodes: 1, percent: 20, refill: 30m}
  deleteAbsent: true
  deleteEvicted: true
  deleteReplaced: true
csr:
  subnets: [10.0.0.0/8, "fd00::/8"]
  names: [$NODE, "*.nodes.test"]
