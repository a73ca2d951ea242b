# Five machines, of which w4 is stopped and w5 destroyed.
cases:
  - name: a new Node
    node: {metadata: {name: w1}, status: {nodeInfo: {systemUUID: 7d444840-9dc0-41d1-b245-5ffdce74fad1}}}
    expect:
      found:
        providerID: "proxmox://lab/101"
        instanceID: 7d444840-9dc0-41d1-b245-5ffdce74fad1
        zone: pve1
        region: lab
        instanceType: 2VCPU-4GB
        power: running
        labels: {topology.proxmox.sinextra.dev/region: lab, topology.proxmox.sinextra.dev/zone: pve1}
        facts:
          host: pve1
          hostname: w1
          instanceID: "101"
          platform: proxmox
          uuid: 7d444840-9dc0-41d1-b245-5ffdce74fad1
  - name: a Node with its ID
    node: {metadata: {name: w3}, spec: {providerID: "proxmox://lab/103"}, status: {nodeInfo: {systemUUID: 7d444840-9dc0-41d1-b245-5ffdce74fad3}}}
    expect:
      found:
        providerID: "proxmox://lab/103"
        instanceID: 7d444840-9dc0-41d1-b245-5ffdce74fad3
        zone: pve1
        region: lab
        instanceType: 2VCPU-4GB
        power: running
        labels: {topology.proxmox.sinextra.dev/region: lab, topology.proxmox.sinextra.dev/zone: pve1}
        facts:
          host: pve1
          hostname: w3
          instanceID: "103"
          platform: proxmox
          uuid: 7d444840-9dc0-41d1-b245-5ffdce74fad3
  - name: a running machine
    role: lifecycle
    node: {metadata: {name: w1}, spec: {providerID: "proxmox://lab/101"}, status: {nodeInfo: {systemUUID: 7d444840-9dc0-41d1-b245-5ffdce74fad1}}}
    expect:
      found:
        providerID: "proxmox://lab/101"
        instanceID: 7d444840-9dc0-41d1-b245-5ffdce74fad1
        power: running
  - name: another running machine
    role: lifecycle
    node: {metadata: {name: w2}, spec: {providerID: "proxmox://lab/102"}, status: {nodeInfo: {systemUUID: 7d444840-9dc0-41d1-b245-5ffdce74fad2}}}
    expect:
      found:
        providerID: "proxmox://lab/102"
        instanceID: 7d444840-9dc0-41d1-b245-5ffdce74fad2
        power: running
  - name: a stopped machine
    role: lifecycle
    node: {metadata: {name: w4}, spec: {providerID: "proxmox://lab/104"}, status: {nodeInfo: {systemUUID: 7d444840-9dc0-41d1-b245-5ffdce74fad4}}}
    expect:
      found:
        providerID: "proxmox://lab/104"
        instanceID: 7d444840-9dc0-41d1-b245-5ffdce74fad4
        power: stopped
  - name: a destroyed machine
    role: lifecycle
    node: {metadata: {name: w5}, spec: {providerID: "proxmox://lab/105"}, status: {nodeInfo: {systemUUID: 7d444840-9dc0-41d1-b245-5ffdce74fad5}}}
    expect: {gone: "region lab does not list VM 105, and confirms that the ID is free"}
