# Five machines, of which w4 is stopped and w5 destroyed.
cases:
  - name: a new Node
    node: {metadata: {name: w1, annotations: {alpha.kubernetes.io/provided-node-ip: 192.0.2.1}}, status: {nodeInfo: {osImage: Talos (v1.11.5)}}}
    expect:
      found:
        providerID: "talos://metal/192.0.2.1"
        addresses: [{type: InternalIP, address: 192.0.2.1}, {type: Hostname, address: w1}]
        power: running
        labels: {node.cloudprovider.kubernetes.io/platform: metal}
        facts:
          hostname: "1"
          manufacturer: QEMU
          platform: metal
          productName: "Standard PC (Q35 + ICH9, 2009)"
          uuid: 7d444840-9dc0-41d1-b245-5ffdce74fad1
          wakeUpType: Power Switch
  - name: a Node with its ID
    node: {metadata: {name: w3, annotations: {alpha.kubernetes.io/provided-node-ip: 192.0.2.3}}, spec: {providerID: "talos://metal/192.0.2.3"}, status: {nodeInfo: {osImage: Talos (v1.11.5)}}}
    expect:
      found:
        providerID: "talos://metal/192.0.2.3"
        addresses: [{type: InternalIP, address: 192.0.2.3}, {type: Hostname, address: w3}]
        power: running
        labels: {node.cloudprovider.kubernetes.io/platform: metal}
        facts:
          hostname: "3"
          manufacturer: QEMU
          platform: metal
          productName: "Standard PC (Q35 + ICH9, 2009)"
          uuid: 7d444840-9dc0-41d1-b245-5ffdce74fad3
          wakeUpType: Power Switch
  - name: a running machine
    role: lifecycle
    node: {metadata: {name: w1, annotations: {alpha.kubernetes.io/provided-node-ip: 192.0.2.1}}, spec: {providerID: "talos://metal/192.0.2.1"}, status: {nodeInfo: {osImage: Talos (v1.11.5)}}}
    expect: {found: {providerID: "talos://metal/192.0.2.1"}}
  - name: another running machine
    role: lifecycle
    node: {metadata: {name: w2, annotations: {alpha.kubernetes.io/provided-node-ip: 192.0.2.2}}, spec: {providerID: "talos://metal/192.0.2.2"}, status: {nodeInfo: {osImage: Talos (v1.11.5)}}}
    expect: {found: {providerID: "talos://metal/192.0.2.2"}}
  - name: a stopped machine
    role: lifecycle
    node: {metadata: {name: w4, annotations: {alpha.kubernetes.io/provided-node-ip: 192.0.2.4}}, spec: {providerID: "talos://metal/192.0.2.4"}, status: {nodeInfo: {osImage: Talos (v1.11.5)}}}
    expect: {found: {providerID: "talos://metal/192.0.2.4"}}
  - name: a destroyed machine
    role: lifecycle
    node: {metadata: {name: w5, annotations: {alpha.kubernetes.io/provided-node-ip: 192.0.2.5}}, spec: {providerID: "talos://metal/192.0.2.5"}, status: {nodeInfo: {osImage: Talos (v1.11.5)}}}
    expect: {found: {providerID: "talos://metal/192.0.2.5"}}
