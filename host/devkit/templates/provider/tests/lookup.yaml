# Requests are answered from lookup.traffic.json. `wasm-ccm plugin test --record` writes it anew.
cases:
  - name: a machine in the inventory
    node: {metadata: {name: web-1}}
    expect:
      found:
        providerID: inventory://m-17
        instanceID: m-17
        zone: eu-1a
        instanceType: large
        addresses: [{type: InternalIP, address: 192.0.2.17}]
        facts: {tags.team: shop, tags.site: Zürich}

  - name: a machine that is not there
    node: {metadata: {name: web-2}}
    expect: {absent: no such machine}

  - name: a node of another provider
    node: {metadata: {name: web-3}, spec: {providerID: "gce://project/zone/web-3"}}
    expect: {notMine: true}
