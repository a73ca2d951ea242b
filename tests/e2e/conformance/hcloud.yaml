# Five machines, of which w4 is stopped and w5 destroyed.
nodes:
  - {metadata: {name: w1}, spec: {providerID: "hcloud://1", podCIDRs: [10.244.1.0/24]}}
  - {metadata: {name: w2}, spec: {providerID: "hcloud://2", podCIDRs: [10.244.2.0/24]}}
  - {metadata: {name: w3}, spec: {providerID: "hcloud://3", podCIDRs: [10.244.3.0/24]}}
cases:
  - name: a new Node
    node: {metadata: {name: w1}}
    expect: {}
  - name: a Node with its ID
    node: {metadata: {name: w3}, spec: {providerID: "hcloud://3", podCIDRs: [10.244.3.0/24]}}
    expect: {}
  - name: a running machine
    role: lifecycle
    node: {metadata: {name: w1}, spec: {providerID: "hcloud://1", podCIDRs: [10.244.1.0/24]}}
    expect: {}
  - name: another running machine
    role: lifecycle
    node: {metadata: {name: w2}, spec: {providerID: "hcloud://2", podCIDRs: [10.244.2.0/24]}}
    expect: {}
  - name: a stopped machine
    role: lifecycle
    node: {metadata: {name: w4}, spec: {providerID: "hcloud://4", podCIDRs: [10.244.4.0/24]}}
    expect: {}
  - name: a destroyed machine
    role: lifecycle
    node: {metadata: {name: w5}, spec: {providerID: "hcloud://5", podCIDRs: [10.244.5.0/24]}}
    expect: {}
  - name: routes are created
    call: create-routes
    expect: {}
  - name: routes are listed
    call: list-routes
    expect: {}
  - name: a route is deleted
    call: delete-routes
    destinations: [10.244.2.0/24]
    expect: {}
  - name: a balancer is created
    call: ensure
    service: &web {metadata: {name: web}, spec: {ports: [{port: 80, nodePort: 30080}]}}
    expect: {}
  - name: a balancer that matches is left alone
    call: ensure
    service: *web
    expect: {}
  - name: a balancer is deleted
    call: delete
    service: *web
    expect: {}
