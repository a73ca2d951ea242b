displayName: Hetzner
lease: cloud-controller-manager
controllers: [cloud-node, cloud-node-lifecycle, service, route]
plugin:
  secrets:
    env:HCLOUD_TOKEN: hcloud/token
    env:ROBOT_USER: hcloud/robot-user
    env:ROBOT_PASSWORD: hcloud/robot-password
  grant:
    roles: [instances, lifecycle, routes, load-balancers]
    urls: [https://api.hetzner.cloud/v1, https://robot-ws.your-server.de]
    env: [HCLOUD_*, ROBOT_*]
upstreamValues:
  additionalTolerations: tolerations
  args: extraArgs, a list of --NAME=VALUE
  env: extraEnvs, a list, but the token and Robot's login come from the Secret hcloud, or plugins.hcloud.secrets
  image.pullSecrets: imagePullSecrets
  kind: daemonSet.enabled
  monitoring.enabled: nothing, since metrics are always served
  monitoring.podMonitor: monitoring.serviceMonitor
  networking: HCLOUD_NETWORK in extraEnvs (by default the key network of the Secret hcloud), and clusterCIDR (by default 10.244.0.0/16)
  robot: ROBOT_ENABLED in extraEnvs
  selectorLabels: nothing
  strategy: updateStrategy
