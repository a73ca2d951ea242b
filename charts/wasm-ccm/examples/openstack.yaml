# OpenStack, from the Secret that the OpenStack CCM uses: its key cloud.conf holds the login.
provider: openstack
existingConfigSecret: cloud-config
