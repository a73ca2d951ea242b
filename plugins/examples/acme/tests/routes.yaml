nodes:
  - {metadata: {name: w1}, spec: {providerID: "acme://1", podCIDRs: [10.244.1.0/24]}}
cases:
  - name: a node gets its route
    call: create-routes
    expect:
      done: true
      changes: [{method: POST, path: routes, body: {destination: 10.244.1.0/24, server: 1}}]

  - name: the route leads to the node
    call: list-routes
    expect:
      routes: [{destination: 10.244.1.0/24, node: w1}]
      served: [w1]
      families: [IPv4]

  - name: the route is deleted
    call: delete-routes
    destinations: [10.244.1.0/24]
    expect:
      done: true
      changes: [{method: DELETE, path: routes/r1}]
