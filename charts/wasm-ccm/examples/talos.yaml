# Talos on any platform. Needs Talos API access from Kubernetes on the control planes: see docs/install.md.
provider: talos
