# Talos on any platform. Needs machine.features.kubernetesTalosAPIAccess on the control planes.
provider: talos
