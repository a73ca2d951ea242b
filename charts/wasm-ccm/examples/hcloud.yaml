# Hetzner Cloud. Needs the Secret `hcloud` with the key `token`.
provider: hcloud
