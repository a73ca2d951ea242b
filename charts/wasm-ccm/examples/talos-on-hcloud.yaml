# Talos describes each node; Hetzner gives its provider ID, lifecycle, routes and load balancers.
# Needs the Secret `hcloud` with the keys `token` and `network`.
provider: talos
lifecycleProvider: hcloud
clusterCIDR: 10.244.0.0/16
extraEnvs:
  - name: HCLOUD_NETWORK
    valueFrom:
      secretKeyRef: {name: hcloud, key: network}
