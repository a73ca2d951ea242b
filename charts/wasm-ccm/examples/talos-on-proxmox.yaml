# Talos describes each node; Proxmox gives its provider ID, zone and lifecycle.
# Needs the Secret `proxmox-lab` (after the region) with the keys `token_id` and `token_secret`.
provider: talos
lifecycleProvider: proxmox
plugins:
  proxmox:
    config:
      clusters:
        - url: https://pve.example:8006/api2/json
          region: lab
