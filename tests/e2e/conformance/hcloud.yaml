# Five machines, of which w4 is stopped and w5 destroyed.
nodes:
  - {metadata: {name: w1}, spec: {providerID: "hcloud://1", podCIDRs: [10.244.1.0/24]}}
  - {metadata: {name: w2}, spec: {providerID: "hcloud://2", podCIDRs: [10.244.2.0/24]}}
  - {metadata: {name: w3}, spec: {providerID: "hcloud://3", podCIDRs: [10.244.3.0/24]}}
cases:
  - name: a new Node
    node: {metadata: {name: w1}}
    expect:
      found:
        providerID: "hcloud://1"
        instanceID: "1"
        addresses:
          - {type: Hostname, address: w1}
          - {type: ExternalIP, address: 198.18.0.1}
          - {type: InternalIP, address: 10.0.1.1}
        otherAddresses: [{type: ExternalIP, address: "2001:db8:0:1::1"}]
        ownedPrefixes: ["2001:db8:0:1::/64"]
        zone: fsn1-dc14
        region: fsn1
        instanceType: cx22
        power: running
        labels: {instance.hetzner.cloud/provided-by: cloud}
        podOffers: [{cidr: "2001:db8:0:1::/64", exact: false}]
        facts: {hostname: w1, instanceID: "1", platform: hcloud}
  - name: a Node with its ID
    node: {metadata: {name: w3}, spec: {providerID: "hcloud://3", podCIDRs: [10.244.3.0/24]}}
    expect:
      found:
        providerID: "hcloud://3"
        instanceID: "3"
        addresses:
          - {type: Hostname, address: w3}
          - {type: ExternalIP, address: 198.18.0.3}
          - {type: InternalIP, address: 10.0.1.3}
        otherAddresses: [{type: ExternalIP, address: "2001:db8:0:3::1"}]
        ownedPrefixes: ["2001:db8:0:3::/64"]
        zone: fsn1-dc14
        region: fsn1
        instanceType: cx22
        power: running
        labels: {instance.hetzner.cloud/provided-by: cloud}
        podOffers: [{cidr: "2001:db8:0:3::/64", exact: false}]
        facts: {hostname: w3, instanceID: "3", platform: hcloud}
  - name: a running machine
    role: lifecycle
    node: {metadata: {name: w1}, spec: {providerID: "hcloud://1", podCIDRs: [10.244.1.0/24]}}
    expect:
      found:
        providerID: "hcloud://1"
        instanceID: "1"
        addresses: [{type: Hostname, address: w1}, {type: ExternalIP, address: 198.18.0.1}]
        otherAddresses:
          - {type: InternalIP, address: 10.0.1.1}
          - {type: ExternalIP, address: "2001:db8:0:1::1"}
        ownedPrefixes: ["2001:db8:0:1::/64"]
        zone: fsn1-dc14
        region: fsn1
        instanceType: cx22
        power: running
        labels: {instance.hetzner.cloud/provided-by: cloud}
        podOffers: [{cidr: "2001:db8:0:1::/64", exact: false}]
        facts: {hostname: w1, instanceID: "1", platform: hcloud}
  - name: another running machine
    role: lifecycle
    node: {metadata: {name: w2}, spec: {providerID: "hcloud://2", podCIDRs: [10.244.2.0/24]}}
    expect:
      found:
        providerID: "hcloud://2"
        instanceID: "2"
        addresses: [{type: Hostname, address: w2}, {type: ExternalIP, address: 198.18.0.2}]
        otherAddresses:
          - {type: InternalIP, address: 10.0.1.2}
          - {type: ExternalIP, address: "2001:db8:0:2::1"}
        ownedPrefixes: ["2001:db8:0:2::/64"]
        zone: fsn1-dc14
        region: fsn1
        instanceType: cx22
        power: running
        labels: {instance.hetzner.cloud/provided-by: cloud}
        podOffers: [{cidr: "2001:db8:0:2::/64", exact: false}]
        facts: {hostname: w2, instanceID: "2", platform: hcloud}
  - name: a stopped machine
    role: lifecycle
    node: {metadata: {name: w4}, spec: {providerID: "hcloud://4", podCIDRs: [10.244.4.0/24]}}
    expect:
      found:
        providerID: "hcloud://4"
        instanceID: "4"
        addresses: [{type: Hostname, address: w4}, {type: ExternalIP, address: 198.18.0.4}]
        otherAddresses:
          - {type: InternalIP, address: 10.0.1.4}
          - {type: ExternalIP, address: "2001:db8:0:4::1"}
        ownedPrefixes: ["2001:db8:0:4::/64"]
        zone: fsn1-dc14
        region: fsn1
        instanceType: cx22
        power: stopped
        labels: {instance.hetzner.cloud/provided-by: cloud}
        podOffers: [{cidr: "2001:db8:0:4::/64", exact: false}]
        facts: {hostname: w4, instanceID: "4", platform: hcloud}
  - name: a destroyed machine
    role: lifecycle
    node: {metadata: {name: w5}, spec: {providerID: "hcloud://5", podCIDRs: [10.244.5.0/24]}}
    expect: {gone: "the project's actions show that server 5 was deleted"}
  - name: routes are created
    call: create-routes
    expect:
      done: true
      changes:
        - {method: POST, path: networks/7/actions/add_route}
        - {method: POST, path: networks/7/actions/add_route}
        - {method: POST, path: networks/7/actions/add_route}
  - name: routes are listed
    call: list-routes
    expect:
      routes:
        - {destination: 10.244.1.0/24, node: w1}
        - {destination: 10.244.2.0/24, node: w2}
        - {destination: 10.244.3.0/24, node: w3}
      served: [w1, w2, w3]
      families: [IPv4]
  - name: a route is deleted
    call: delete-routes
    destinations: [10.244.2.0/24]
    expect: {done: true, changes: [{method: POST, path: networks/7/actions/delete_route}]}
  - name: a balancer is created
    call: ensure
    service: &web {metadata: {name: web}, spec: {ports: [{port: 80, nodePort: 30080}]}}
    expect:
      done: true
      ingress: [{ip: 198.18.35.46}, {ip: "2001:db8:1:232e::1"}, {ip: 10.0.255.254}]
      changes:
        - {method: POST, path: load_balancers}
        - {method: POST, path: load_balancers/9006/actions/attach_to_network}
        - {method: POST, path: load_balancers/9006/actions/add_target}
        - {method: POST, path: load_balancers/9006/actions/add_target}
        - {method: POST, path: load_balancers/9006/actions/add_target}
        - {method: POST, path: load_balancers/9006/actions/add_service}
  - name: a balancer that matches is left alone
    call: ensure
    service: *web
    expect: {done: true, ingress: [{ip: 198.18.35.46}, {ip: "2001:db8:1:232e::1"}, {ip: 10.0.255.254}]}
  - name: a balancer is deleted
    call: delete
    service: *web
    expect: {done: true, changes: [{method: DELETE, path: load_balancers/9006}]}
