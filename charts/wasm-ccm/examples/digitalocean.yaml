# DigitalOcean Droplets. Needs the Secret `digitalocean` with the key `access-token`, for the scope
# droplet:read. GPU Droplets are a list of their own: add a second plugin with `type=gpus` in its URL.
provider: inventory
plugins:
  inventory:
    secrets: {"env:DO_ACCESS_TOKEN": digitalocean/access-token}
    config: |
      url: https://api.digitalocean.com/v2/droplets?per_page=200
      credential: {from: "env:DO_ACCESS_TOKEN"}
      records: reply.droplets
      paging:
        by: link
        next: reply.?links.?pages.?next
        total: reply.meta.total
      match:
        name: record.name
      provider:
        idPrefix: digitalocean://
        region: record.region.slug
        instanceType: record.size_slug
        running: "{'active': true, 'off': false}[?record.status]"
        addresses:
          InternalIP: record.networks.v4.filter(it, it.type == 'private').map(it, it.ip_address)
          ExternalIP: >-
            (record.networks.v4 + record.networks.?v6.orValue([]))
            .filter(it, it.type == 'public').map(it, it.ip_address)
