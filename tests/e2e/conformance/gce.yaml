# Five machines, of which w4 is stopped and w5 destroyed.
clusterID: 0123456789abcdef
nodes:
  - {metadata: {name: w1, uid: 0f8fad5b-d9cb-469f-a165-708677289501}, spec: {providerID: "gce://demo-project/us-central1-b/w1", podCIDRs: [10.244.1.0/24]}}
  - {metadata: {name: w2, uid: 0f8fad5b-d9cb-469f-a165-708677289502}, spec: {providerID: "gce://demo-project/us-central1-b/w2", podCIDRs: [10.244.2.0/24]}}
  - {metadata: {name: w3, uid: 0f8fad5b-d9cb-469f-a165-708677289503}, spec: {providerID: "gce://demo-project/us-central1-c/w3", podCIDRs: [10.244.3.0/24]}}
cases:
  - name: a new Node
    node: {metadata: {name: w1, uid: 0f8fad5b-d9cb-469f-a165-708677289501}}
    expect:
      found:
        providerID: "gce://demo-project/us-central1-b/w1"
        instanceID: "9300000000000000019"
        addresses: [{type: InternalIP, address: 10.128.0.17}, {type: ExternalIP, address: 198.19.0.18}]
        zone: us-central1-b
        region: us-central1
        instanceType: e2-medium
        power: running
        facts:
          hostname: w1
          instanceID: "9300000000000000019"
          network: default
          networkTags: w
          platform: gcp
          project: demo-project
          status: RUNNING
          subnetwork: default
  - name: a Node with its ID
    node: {metadata: {name: w3, uid: 0f8fad5b-d9cb-469f-a165-708677289503}, spec: {providerID: "gce://demo-project/us-central1-c/w3", podCIDRs: [10.244.3.0/24]}}
    expect:
      found:
        providerID: "gce://demo-project/us-central1-c/w3"
        instanceID: "9300000000000000025"
        addresses: [{type: InternalIP, address: 10.128.0.23}, {type: ExternalIP, address: 198.19.0.24}]
        zone: us-central1-c
        region: us-central1
        instanceType: e2-medium
        power: running
        facts:
          hostname: w3
          instanceID: "9300000000000000025"
          network: default
          networkTags: w
          platform: gcp
          project: demo-project
          status: RUNNING
          subnetwork: default
  - name: a running machine
    role: lifecycle
    node: {metadata: {name: w1, uid: 0f8fad5b-d9cb-469f-a165-708677289501}, spec: {providerID: "gce://demo-project/us-central1-b/w1", podCIDRs: [10.244.1.0/24]}}
    expect:
      found:
        providerID: "gce://demo-project/us-central1-b/w1"
        instanceID: "9300000000000000019"
        addresses: [{type: InternalIP, address: 10.128.0.17}, {type: ExternalIP, address: 198.19.0.18}]
        zone: us-central1-b
        region: us-central1
        instanceType: e2-medium
        power: running
        facts:
          hostname: w1
          instanceID: "9300000000000000019"
          network: default
          networkTags: w
          platform: gcp
          project: demo-project
          status: RUNNING
          subnetwork: default
  - name: another running machine
    role: lifecycle
    node: {metadata: {name: w2, uid: 0f8fad5b-d9cb-469f-a165-708677289502}, spec: {providerID: "gce://demo-project/us-central1-b/w2", podCIDRs: [10.244.2.0/24]}}
    expect:
      found:
        providerID: "gce://demo-project/us-central1-b/w2"
        instanceID: "9300000000000000022"
        addresses: [{type: InternalIP, address: 10.128.0.20}, {type: ExternalIP, address: 198.19.0.21}]
        zone: us-central1-b
        region: us-central1
        instanceType: e2-medium
        power: running
        facts:
          hostname: w2
          instanceID: "9300000000000000022"
          network: default
          networkTags: w
          platform: gcp
          project: demo-project
          status: RUNNING
          subnetwork: default
  - name: a stopped machine
    role: lifecycle
    node: {metadata: {name: w4, uid: 0f8fad5b-d9cb-469f-a165-708677289504}, spec: {providerID: "gce://demo-project/us-central1-b/w4", podCIDRs: [10.244.4.0/24]}}
    expect:
      found:
        providerID: "gce://demo-project/us-central1-b/w4"
        instanceID: "9300000000000000028"
        addresses: [{type: InternalIP, address: 10.128.0.26}]
        zone: us-central1-b
        region: us-central1
        instanceType: e2-medium
        power: stopped
        facts:
          hostname: w4
          instanceID: "9300000000000000028"
          network: default
          networkTags: w
          platform: gcp
          project: demo-project
          status: TERMINATED
          subnetwork: default
  - name: a destroyed machine
    role: lifecycle
    node: {metadata: {name: w5, uid: 0f8fad5b-d9cb-469f-a165-708677289505}, spec: {providerID: "gce://demo-project/us-central1-b/w5", podCIDRs: [10.244.5.0/24]}}
    expect:
      gone: "zone us-central1-b of project demo-project answers, but does not list instance w5, and reading it gives 404"
  - name: routes are created
    call: create-routes
    expect:
      done: true
      changes:
        - {method: POST, path: "*/global/routes"}
        - {method: POST, path: "*/global/routes"}
        - {method: POST, path: "*/global/routes"}
  - name: routes are listed
    call: list-routes
    expect:
      routes:
        - {destination: 10.244.1.0/24, node: w1}
        - {destination: 10.244.2.0/24, node: w2}
        - {destination: 10.244.3.0/24, node: w3}
      served: [w1, w2, w3]
      families: [IPv4, IPv6]
  - name: a route is deleted
    call: delete-routes
    destinations: [10.244.2.0/24]
    expect:
      done: true
      changes: [{method: DELETE, path: "*/global/routes/kubernetes-0f8fad5b-d9cb-469f-a165-708677289502"}]
  - name: a balancer is created
    call: ensure
    service: &web {metadata: {name: web}, spec: {ports: [{port: 80, nodePort: 30080}]}}
    expect:
      done: true
      ingress: [{ip: 198.18.0.43}]
      changes:
        - {method: POST, path: "*/global/httpHealthChecks"}
        - {method: POST, path: "*/regions/us-central1/targetPools"}
        - {method: POST, path: "*/regions/us-central1/forwardingRules"}
        - {method: POST, path: "*/global/firewalls"}
        - {method: POST, path: "*/global/firewalls"}
  - name: a balancer that matches is left alone
    call: ensure
    service: *web
    expect: {done: true, ingress: [{ip: 198.18.0.43}]}
  - name: a balancer is deleted
    call: delete
    service: *web
    expect:
      done: true
      changes:
        - {method: DELETE, path: "*/regions/us-central1/forwardingRules/a82b3ade9d00c4164aa4d420e670d6cd"}
        - {method: DELETE, path: "*/regions/us-central1/targetPools/a82b3ade9d00c4164aa4d420e670d6cd"}
        - {method: DELETE, path: "*/global/firewalls/k8s-fw-a82b3ade9d00c4164aa4d420e670d6cd"}
        - {method: DELETE, path: "*/global/httpHealthChecks/k8s-0123456789abcdef-node"}
        - {method: DELETE, path: "*/global/firewalls/k8s-0123456789abcdef-node-http-hc"}
