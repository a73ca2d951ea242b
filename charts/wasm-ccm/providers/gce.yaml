displayName: GCE
lease: cloud-controller-manager
controllers: [cloud-node, cloud-node-lifecycle, service, route, nodeipam]
plugin:
  grant:
    roles: [instances, lifecycle, routes, load-balancers]
    urls:
      - https://compute.googleapis.com/compute/v1
      # Not the rest of the metadata server, which holds secrets.
      - http://169.254.169.254/computeMetadata/v1/project/project-id
      - http://169.254.169.254/computeMetadata/v1/instance/zone
      - http://169.254.169.254/computeMetadata/v1/instance/network-interfaces/0/network
    credentials: [env-file:GOOGLE_APPLICATION_CREDENTIALS, metadata:google]
    env: [GCE_METADATA_HOST]
    configMaps: [kube-system/ingress-uid]
configFile:
  secretKey: gce.conf
