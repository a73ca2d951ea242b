displayName: OpenStack
lease: cloud-controller-manager
controllers: [cloud-node, cloud-node-lifecycle, service, route]
plugin:
  grant:
    roles: [instances, lifecycle, routes, load-balancers]
configFile:
  secretKey: cloud.conf

templates:
  plugin: |
    {{- fail "OpenStack needs its cloud.conf in a Secret: set existingConfigSecret, which is cloud-config for the OpenStack CCM, and leave out plugins.openstack.config" -}}
  # Where the OpenStack CCM has the whole Secret, so that ca-file and clouds-file go on working.
  volumes: |
    {{- with .Values.existingConfigSecret -}}
    - name: openstack-secret
      mountPath: /etc/config
      secret: {secretName: {{ quote . }}}
    {{- end -}}
