cases:
  - name: a spot machine with a team
    node: {metadata: {name: web-1}}
    instance:
      spot: true
      facts: {tags.team: shop, tags.owner: ops}
    expect:
      labels: {example.com/capacity: spot, example.com/team: shop}

  - name: a tag that cannot be a label
    node: {metadata: {name: db-1}}
    instance:
      facts: {tags.team: R&D}
    expect:
      labels: {example.com/capacity: on-demand}
      warnings: [the tag team is not a valid label value]
