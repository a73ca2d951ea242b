# Five devices on three pages, of which w4 is offline.
cases:
  - name: a new Node
    role: instances
    node: {metadata: {name: w1}}
    expect:
      found: &w1
        providerID: netbox://1
        zone: ams-1
        instanceType: server-1u
        power: running
        labels: {example.com/rack: r1}
        facts: {instanceID: "1"}
  - name: a running machine, whose Node has another name
    role: lifecycle
    node: {metadata: {name: renamed}, spec: {providerID: "netbox://1"}}
    expect: {found: *w1}
  - name: a stopped machine
    role: lifecycle
    node: {metadata: {name: w4}, spec: {providerID: "netbox://4"}}
    expect:
      found:
        <<: *w1
        providerID: netbox://4
        power: stopped
        labels: {example.com/rack: r4}
        facts: {instanceID: "4"}
  - name: a deleted record
    role: lifecycle
    node: {metadata: {name: w6}, spec: {providerID: "netbox://6"}}
    expect: {absent: no record matches the id 6}
  - name: a rack from the first page
    role: policy
    node: {metadata: {name: w2}}
    expect: {labels: {example.com/rack: r2}}
  - name: a rack from the last page
    role: policy
    node: {metadata: {name: w5}}
    expect: {labels: {example.com/rack: r5}}
