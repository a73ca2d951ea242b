# What the host knows of this provider and of the Go CCM that it replaces.
title: GCE
allocatesByDefault: true
flags:
  - name: enable-l4-deny-firewall
    help: Give each external balancer a firewall rule that denies what its own rules do not allow
  - name: enable-l4-deny-firewall-rollback-cleanup
    help: Without --enable-l4-deny-firewall, delete those rules
  - name: enable-rbs-default-l4-netlb
    help: Leave new external balancers without a class to GKE's controller
  - name: cloud-provider-gce-lb-src-cidrs
    type: cidrs
    help: "Where health checks come from, for the firewall rules [default: Google's ranges]"
ignored:
  switches:
    - enable-gke-tenant-controller
    - enable-l4-ilb-fine-grained-lock
    - enable-l4-lb-annotations
    - enable-multi-networking
    - enable-multi-project
    - enable-multi-subnet-cluster
  withValue: [cloud-provider-gce-l7lb-src-cidrs]
  controllers: [gke-service, gke-service-lb-controller, gke-tenant, gke-tenant-controller-manager, gkenetworkparamset]

image: cloud-provider-gcp
controllers: [cloud-node, cloud-node-lifecycle, route, service, nodeipam]
providerIDs: ["gce://"]
config: private
variables: [GCE_METADATA_HOST]
credentials:
  - source: env-file:GOOGLE_APPLICATION_CREDENTIALS
    fileVariable: GOOGLE_APPLICATION_CREDENTIALS
lostFlags:
  enable-multi-project: add a line `projects = PROJECT` to gce.conf for each other project in the Nodes' provider IDs
  enable-l4-lb-annotations: the annotations that name a balancer's parts go stale
differences:
  cloud-node:
    - Machines are searched in the whole region, also without multizone.
    - An external IPv6 address is listed as an ExternalIP too.
  cloud-node-lifecycle:
    - The Node of a stopped machine gets the shutdown taint.
  route:
    - A dual-stack Node gets the route of its second family too.
  service:
    - The health-check firewall that external balancers share is no longer tied to the first one's address, and changed tags or protocols in a firewall are repaired.
manual: docs/providers/gce.md and gce-load-balancers.md
