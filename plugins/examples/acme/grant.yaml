roles: [instances, lifecycle, routes]
urls: [https://api.acme.example/v1]
credentials: [env:ACME_TOKEN]
# In a cluster, name the digest that `wasm-ccm plugin inspect` shows instead.
trust: [any]
