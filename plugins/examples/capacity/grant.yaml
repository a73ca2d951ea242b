# What the operator allows this plugin, under grants.NAME in the host config. `plugin test` holds it to this.
# Any plugin may do this much. Taints, and keys under kubernetes.io, would have to be listed here.
roles: [policy]
