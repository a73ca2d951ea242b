# Google Compute Engine. Project, region and credentials come from the control plane's metadata server.
provider: gce
