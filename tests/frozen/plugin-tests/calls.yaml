# Cases of routes and load balancers, for the fixture `reckless`.
clusterID: c1
nodes:
  - {metadata: {name: w1}, spec: {podCIDRs: [10.244.1.0/24]}}
  - {metadata: {name: w2}, spec: {podCIDRs: [10.244.2.0/24]}}
cases:
  - name: routes are listed
    call: list-routes
    expect:
      families: [IPv4]
      served: [w1, w2]
      routes:
        - {destination: 10.244.1.0/24, node: w1}
        - {destination: 10.244.9.0/24, stray: true}
        - {destination: 10.9.0.0/16}
  - name: a route is created
    call: create-routes
    destinations: [10.244.2.0/24]
    expect:
      done: true
      changes: [{method: POST, path: routes, body: {via: w2}}]
  - name: a route is deleted
    call: delete-routes
    destinations: [10.244.9.0/24]
    expect:
      done: true
      changes: [{method: DELETE, path: routes/r9}]
  - name: a balancer is ensured
    call: ensure
    service: &web
      metadata: {name: web}
      spec: {ports: [{port: 80, nodePort: 30080}]}
    mayLeave: [w2]
    options: {shared-with: shop/web}
    expect:
      done: true
      ingress: [{ip: 192.0.2.7}]
      warnings: [NoFirewall]
      changes:
        - method: PUT
          path: balancers/a*
          body: {cluster: c1, members: [w1], ports: [80/TCP], sharedWith: shop/web}
  - name: a balancer is deleted by its record
    call: delete
    service: *web
    nodes: []
    expect:
      done: true
      changes: [{method: DELETE, path: balancers/lb-7}]
