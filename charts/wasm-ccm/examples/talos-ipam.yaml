# Talos with pod ranges cut from each node's own IPv6 prefix, and a role label by host name.
useDaemonSet: true
logVerbosityLevel: 5
service:
  containerPort: 50258
enabledControllers: [cloud-node, node-ipam-controller, node-csr-approval]
extraArgs:
  - --allocate-node-cidrs
  - --cidr-allocator-type=CloudAllocator
  - --node-cidr-mask-size-ipv4=24
  - --node-cidr-mask-size-ipv6=80
transformations:
  - name: web
    nodeSelector:
      - matchExpressions:
          - {key: hostname, operator: Regexp, values: ["^web-.+$"]}
    labels:
      node-role.kubernetes.io/web: ""
