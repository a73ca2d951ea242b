# Talos describes each node; OpenStack gives its provider ID, lifecycle, routes and load balancers.
# Needs the Secret `cloud-config` with the key `cloud.conf`.
provider: talos
lifecycleProvider: openstack
existingConfigSecret: cloud-config
