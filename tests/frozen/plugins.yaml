# Two plugins as the first release stores them.
# `team` has a mistake, so its last good version runs.
apiVersion: v1
kind: ConfigMap
metadata:
  name: team
  labels: {wasm-ccm.io/plugin: "true"}
data:
  plugin.yaml: |
    source: builtin:rules
    order: 10
    nodeSelector: pool notin (edge), !gpu
    roles: [policy]
    loadBalancerClasses: [example.com/none]
  config: |
    transformations:
    - lables: {team: green}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: team.wasm-ccm-status
  labels: {wasm-ccm.io/kind: status}
  annotations:
    wasm-ccm.io/plugin: team
data:
  status.json: |
    {
      "name": "team",
      "state": "refused",
      "wanted": "sha256:cc08f8bd03a5116d9a92db0968cfed60de9095d6b8c301681fc5eb9875bf195b",
      "current": "sha256:4cbdfbdaab97b5edb573237142fe7886df3eafc1cf2db1d306948014f7686147",
      "previous": null,
      "running": true,
      "source": "builtin:rules",
      "code": "sha256:0000000000000000000000000000000000000000000000000000000000000000",
      "roles": ["policy"],
      "error": "line 2: unknown key `lables`",
      "warnings": []
    }
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: team.wasm-ccm-4cbdfbdaab97
  labels: {wasm-ccm.io/kind: saved}
  annotations:
    wasm-ccm.io/plugin: team
immutable: true
data:
  plugin.yaml: |
    source: builtin:rules
    order: 10
    nodeSelector: pool notin (edge), !gpu
    roles: [policy]
    loadBalancerClasses: [example.com/none]
  config: |
    transformations:
    - labels: {team: blue}
---
# `tier` was rolled back.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tier
  labels: {wasm-ccm.io/plugin: "true"}
data:
  plugin.yaml: |
    source: builtin:rules
  config: |
    transformations:
    - labels: {tier: new}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tier.wasm-ccm-status
  labels: {wasm-ccm.io/kind: status}
  annotations:
    wasm-ccm.io/plugin: tier
    wasm-ccm.io/rollback: sha256:d418455c55017189d0a3bc90da6cb35c769d82b26779a83a3404d5e92eab6724 sha256:a716bb5bd6ec9d18161c12cf60a6d8fd4af59223deb466a128a8c6017a55142a
data:
  status.json: |
    {
      "name": "tier",
      "state": "rolled-back",
      "wanted": "sha256:d418455c55017189d0a3bc90da6cb35c769d82b26779a83a3404d5e92eab6724",
      "current": "sha256:a716bb5bd6ec9d18161c12cf60a6d8fd4af59223deb466a128a8c6017a55142a",
      "previous": "sha256:d418455c55017189d0a3bc90da6cb35c769d82b26779a83a3404d5e92eab6724",
      "running": true,
      "source": "builtin:rules",
      "code": "sha256:0000000000000000000000000000000000000000000000000000000000000000",
      "roles": ["policy"],
      "error": null,
      "warnings": []
    }
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tier.wasm-ccm-a716bb5bd6ec
  labels: {wasm-ccm.io/kind: saved}
  annotations:
    wasm-ccm.io/plugin: tier
immutable: true
data:
  plugin.yaml: |
    source: builtin:rules
  config: |
    transformations:
    - labels: {tier: old}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tier.wasm-ccm-d418455c5501
  labels: {wasm-ccm.io/kind: saved}
  annotations:
    wasm-ccm.io/plugin: tier
immutable: true
data:
  plugin.yaml: |
    source: builtin:rules
  config: |
    transformations:
    - labels: {tier: new}
