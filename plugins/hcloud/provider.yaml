# What the host knows of this provider and of the Go CCM that it replaces.
title: Hetzner
# Its manifests pass --allocate-node-cidrs while kube-controller-manager allocates, and a second
# allocator would hand out the same ranges.
allocatesByDefault: false

image: hcloud-cloud-controller-manager
controllers: [cloud-node, cloud-node-lifecycle, route, service]
providerIDs: ["hcloud://", "hrobot://"]
config: variables
variables:
  - HCLOUD_ENDPOINT
  - HCLOUD_NETWORK
  - HCLOUD_NETWORK_ROUTES_ENABLED
  - HCLOUD_INSTANCES_*
  - HCLOUD_LOAD_BALANCERS_*
  - ROBOT_ENABLED
  - ROBOT_ENDPOINT
  - ROBOT_CACHE_TIMEOUT
  - ROBOT_RATE_LIMIT_WAIT_TIME
  - ROBOT_FORWARD_INTERNAL_IPS
urlVariables: [HCLOUD_ENDPOINT, ROBOT_ENDPOINT]
credentials:
  - {source: "env:HCLOUD_TOKEN", variable: HCLOUD_TOKEN, fileVariable: HCLOUD_TOKEN_FILE}
  - {source: "env:ROBOT_USER", variable: ROBOT_USER, fileVariable: ROBOT_USER_FILE}
  - {source: "env:ROBOT_PASSWORD", variable: ROBOT_PASSWORD, fileVariable: ROBOT_PASSWORD_FILE}
differences:
  cloud-node:
    - Metrics are on the secure port, with authorization, and not on port 8233.
  cloud-node-lifecycle:
    - The Node of a Robot server, or of a server that moved to another project, is never deleted.
  service:
    - "Hetzner cannot keep loadBalancerSourceRanges. Such a Service gets LoadBalancerReady=False: its balancer goes on serving, and no new one is made."
    - Managed certificates are replaced and deleted with their Service.
manual: docs/providers/hetzner.md
