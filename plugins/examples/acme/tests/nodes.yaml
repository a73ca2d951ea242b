cases:
  - name: a new node is found by its name
    node: {metadata: {name: w1}}
    expect:
      found:
        providerID: acme://1
        instanceID: "1"
        zone: north-a
        power: running
        addresses: [{type: InternalIP, address: 10.0.0.1}]

  - name: a server on the second page is off
    role: lifecycle
    node: {metadata: {name: w2}, spec: {providerID: "acme://2"}}
    expect:
      found:
        providerID: acme://2
        instanceID: "2"
        zone: north-a
        power: stopped
        addresses: [{type: InternalIP, address: 10.0.0.2}]

  - name: a deleted server is gone
    role: lifecycle
    node: {metadata: {name: w3}, spec: {providerID: "acme://3"}}
    expect: {gone: record of deleting server 3}

  - name: a server of another project is not
    role: lifecycle
    node: {metadata: {name: w4}, spec: {providerID: "acme://4"}}
    expect: {absent: neither listed nor deleted}
