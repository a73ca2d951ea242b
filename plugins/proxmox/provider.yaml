# What the host knows of this provider and of the Go CCM that it replaces.
title: Proxmox

image: proxmox-cloud-controller-manager
controllers: [cloud-node, cloud-node-lifecycle]
providerIDs: ["proxmox://"]
config: private
differences:
  cloud-node:
    - In features.network, a range with ! drops addresses, and a plain range in ip_sort_order comes first. The Proxmox CCM's ip_sort_order did the reverse.
    - Pod, Service and link-local addresses from the guest agent are not published.
    - An HA group's label is removed when the VM's host leaves the group.
manual: docs/providers/proxmox.md
