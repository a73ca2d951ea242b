# Five machines, of which w4 is stopped and w5 destroyed.
clusterID: 0123456789abcdef
nodes:
  - {metadata: {name: w1, uid: 0f8fad5b-d9cb-469f-a165-708677289501}, spec: {providerID: "gce://demo-project/us-central1-b/w1", podCIDRs: [10.244.1.0/24]}}
  - {metadata: {name: w2, uid: 0f8fad5b-d9cb-469f-a165-708677289502}, spec: {providerID: "gce://demo-project/us-central1-b/w2", podCIDRs: [10.244.2.0/24]}}
  - {metadata: {name: w3, uid: 0f8fad5b-d9cb-469f-a165-708677289503}, spec: {providerID: "gce://demo-project/us-central1-c/w3", podCIDRs: [10.244.3.0/24]}}
cases:
  - name: a new Node
    node: {metadata: {name: w1, uid: 0f8fad5b-d9cb-469f-a165-708677289501}}
    expect: {}
  - name: a Node with its ID
    node: {metadata: {name: w3, uid: 0f8fad5b-d9cb-469f-a165-708677289503}, spec: {providerID: "gce://demo-project/us-central1-c/w3", podCIDRs: [10.244.3.0/24]}}
    expect: {}
  - name: a running machine
    role: lifecycle
    node: {metadata: {name: w1, uid: 0f8fad5b-d9cb-469f-a165-708677289501}, spec: {providerID: "gce://demo-project/us-central1-b/w1", podCIDRs: [10.244.1.0/24]}}
    expect: {}
  - name: another running machine
    role: lifecycle
    node: {metadata: {name: w2, uid: 0f8fad5b-d9cb-469f-a165-708677289502}, spec: {providerID: "gce://demo-project/us-central1-b/w2", podCIDRs: [10.244.2.0/24]}}
    expect: {}
  - name: a stopped machine
    role: lifecycle
    node: {metadata: {name: w4, uid: 0f8fad5b-d9cb-469f-a165-708677289504}, spec: {providerID: "gce://demo-project/us-central1-b/w4", podCIDRs: [10.244.4.0/24]}}
    expect: {}
  - name: a destroyed machine
    role: lifecycle
    node: {metadata: {name: w5, uid: 0f8fad5b-d9cb-469f-a165-708677289505}, spec: {providerID: "gce://demo-project/us-central1-b/w5", podCIDRs: [10.244.5.0/24]}}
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
