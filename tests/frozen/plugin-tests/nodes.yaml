# The first format of `plugin test`, for the fixture `reckless`.
options: {cluster-name: frozen}
env: {UNUSED: "1"}
cases:
  - name: a rack
    node: {metadata: {name: w1}}
    instance: {spot: true}
    expect: {labels: {example.com/rack: r1}, annotations: {calls: 1}}
  - name: w1 is found
    role: instances
    node: {metadata: {name: w1}}
    expect: {found: {providerID: "reckless://w1"}}
  - name: w2 is found
    role: instances
    node: {metadata: {name: w2}}
    expect: {found: {providerID: "reckless://w2"}}
  - name: w9 is gone
    role: lifecycle
    node: {metadata: {name: w9}, spec: {providerID: "reckless://w9"}}
    expect: {gone: not listed}
