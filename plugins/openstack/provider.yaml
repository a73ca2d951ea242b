# What the host knows of this provider and of the Go CCM that it replaces.
title: OpenStack
ignored:
  withValue: [user-agent]

image: openstack-cloud-controller-manager
controllers: [cloud-node, cloud-node-lifecycle, route, service]
providerIDs: ["openstack://"]
config: private
variables: [OS_CCM_REGIONAL, OS_CLOUD]
differences:
  cloud-node:
    - A Node without a provider ID is matched by its system UUID before its name.
  cloud-node-lifecycle:
    - A Node is deleted only if Nova has a record of its server's deletion.
    - The Node of a shelved, suspended or soft-deleted server gets the shutdown taint too.
  route:
    - A route to a port that is no Node's stays, since it may be another cluster's. A missing address pair is restored.
  service:
    - A Service with an annotation that cannot be read keeps its balancer as it is, members aside, until that is corrected.
    - A pool's session persistence follows sessionAffinity also after the pool was made.
    - A UDP or SCTP port keeps its protocol under x-forwarded-for, proxy-protocol and default-tls-container-ref.
manual: docs/providers/openstack.md and openstack-load-balancers.md
