# What the operator allows this plugin, under grants.NAME in the host config. `plugin test` holds it to this.
roles: [instances]
urls: [https://inventory.example.com/v1]
credentials: [env:INVENTORY_TOKEN]
# In a cluster, name the digest that `wasm-ccm plugin inspect` shows instead.
trust: [any]
