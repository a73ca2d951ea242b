# Proxmox VE, from the Secret that the Proxmox CCM uses: its key config.yaml holds clusters and tokens.
provider: proxmox
existingConfigSecret: proxmox-cloud-controller-manager
