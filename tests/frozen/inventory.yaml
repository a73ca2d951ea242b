# A config of the `inventory` plugin with every section.
url: https://cmdb.example/hosts/?size=100
credential: {from: "env:CMDB_TOKEN", header: X-API-Key, scheme: Key}
caFrom: file:/etc/cmdb/ca.pem
records: reply.data.hosts
paging: {by: page, parameter: p, first: 0, total: reply.total}
maxAge: 1m
id: record.key
filter: record.live
match:
  name: "[record.name] + record.aliases"
  systemUUID: record.uuid
  serial: record.serial
  address: record.ip
facts:
  cores: record.cores
labels:
  example.com/rack: labelValue(record.rack)
annotations:
  example.com/rack: record.rack
  example.com/note: record.note
taints:
  example.com/tenant: record.tenant + ':NoSchedule'
provider:
  idPrefix: cmdb://
  zone: record.site
  region: record.site.split('-')[0]
  instanceType: "'c' + string(record.cores)"
  running: record.on
  addresses:
    Hostname: record.name
    InternalIP: record.ip
    ExternalIP: record.public
    InternalDNS: record.name + '.lan'
    ExternalDNS: record.name + '.example'
