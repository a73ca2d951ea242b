# Five machines, of which w4 is stopped and w5 destroyed.
cases:
  - name: a new Node
    node: {metadata: {name: w1}, status: {nodeInfo: {systemUUID: 7d444840-9dc0-41d1-b245-5ffdce74fad1}}}
    expect: {}
  - name: a Node with its ID
    node: {metadata: {name: w3}, spec: {providerID: "proxmox://lab/103"}, status: {nodeInfo: {systemUUID: 7d444840-9dc0-41d1-b245-5ffdce74fad3}}}
    expect: {}
  - name: a running machine
    role: lifecycle
    node: {metadata: {name: w1}, spec: {providerID: "proxmox://lab/101"}, status: {nodeInfo: {systemUUID: 7d444840-9dc0-41d1-b245-5ffdce74fad1}}}
    expect: {}
  - name: another running machine
    role: lifecycle
    node: {metadata: {name: w2}, spec: {providerID: "proxmox://lab/102"}, status: {nodeInfo: {systemUUID: 7d444840-9dc0-41d1-b245-5ffdce74fad2}}}
    expect: {}
  - name: a stopped machine
    role: lifecycle
    node: {metadata: {name: w4}, spec: {providerID: "proxmox://lab/104"}, status: {nodeInfo: {systemUUID: 7d444840-9dc0-41d1-b245-5ffdce74fad4}}}
    expect: {}
  - name: a destroyed machine
    role: lifecycle
    node: {metadata: {name: w5}, spec: {providerID: "proxmox://lab/105"}, status: {nodeInfo: {systemUUID: 7d444840-9dc0-41d1-b245-5ffdce74fad5}}}
    expect: {}
