# Racks and tenants from NetBox, beside any provider. Needs the Secret `netbox` with the key `token`.
plugins:
  racks:
    source: builtin:inventory
    secrets: {"env:NETBOX_TOKEN": netbox/token}
    config: |
      url: https://netbox.example.com/api/dcim/devices/?limit=500&fields=id,name,rack,tenant
      credential: {from: "env:NETBOX_TOKEN", scheme: Token}
      records: reply.results
      paging: {by: link, next: reply.next, total: reply.count}
      match:
        name: record.name
      labels:
        example.com/rack: labelValue(record.rack.?name)
        example.com/tenant: record.tenant.?slug
