# Bare metal, with NetBox as the provider. Needs the Secret `netbox` with the key `token`.
provider: inventory
plugins:
  inventory:
    secrets: {"env:NETBOX_TOKEN": netbox/token}
    config: |
      url: https://netbox.example.com/api/dcim/devices/?limit=500&fields=id,name,status,site,rack,device_type,primary_ip4,primary_ip6
      credential: {from: "env:NETBOX_TOKEN", scheme: Token}
      records: reply.results
      paging: {by: link, next: reply.next, total: reply.count}
      match:
        name: record.name
      labels:
        example.com/rack: labelValue(record.rack.?name)
      provider:
        idPrefix: netbox://
        zone: record.site.slug
        instanceType: record.device_type.slug
        running: "{'active': true, 'offline': false}[?record.status.value]"
        addresses:
          InternalIP: "[record.primary_ip4.?address, record.primary_ip6.?address]"
