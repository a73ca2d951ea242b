# Vultr instances, each labeled with its Node's name. Needs the Secret `vultr` with the key `api-key`.
provider: inventory
plugins:
  inventory:
    secrets: {"env:VULTR_API_KEY": vultr/api-key}
    config: |
      url: https://api.vultr.com/v2/instances?per_page=200
      credential: {from: "env:VULTR_API_KEY"}
      records: reply.instances
      paging: {by: cursor, next: reply.meta.links.next, total: reply.meta.total}
      match:
        name: record.label
      provider:
        idPrefix: vultr://
        region: record.region
        instanceType: record.plan
        running: "{'running': true, 'stopped': false}[?record.power_status]"
        addresses:
          InternalIP: "record.internal_ip != '' ? record.internal_ip : record.main_ip"
          ExternalIP: "[record.main_ip, record.?v6_main_ip]"
