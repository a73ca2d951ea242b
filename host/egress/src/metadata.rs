//! The addresses at which clouds hand a machine its identity, and a resolver that avoids them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};

pub const REFUSAL: &str =
    "it is a link-local or metadata address, which only a grant of the exact URL opens";

/// Those that are not link-local.
const SERVERS: [IpAddr; 7] = [
    // Alibaba, Azure and Oracle.
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 192)),
    // Google, Linode, Oracle and Scaleway.
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42)),
];

pub fn is_metadata(address: IpAddr) -> bool {
    let address = address.to_canonical();
    SERVERS.contains(&address)
        || match address {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => match address.segments() {
                // AWS's services for an instance.
                [0xfd00, 0xec2, ..] => true,
                // NAT64.
                [0x64, 0xff9b, 0, 0, 0, 0, high, low] => {
                    is_metadata(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
                }
                _ => address.is_unicast_link_local(),
            },
        }
}

/// Checks the very addresses that are dialled, so a name cannot change its meaning in between.
pub struct Resolver;

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            Ok(Box::new(without_metadata(found)?.into_iter()) as Addrs)
        })
    }
}

fn without_metadata(mut found: Vec<SocketAddr>) -> Result<Vec<SocketAddr>, &'static str> {
    found.retain(|address| !is_metadata(address.ip()));
    if found.is_empty() { Err(REFUSAL) } else { Ok(found) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_metadata_address_is_known_in_every_spelling() {
        for (host, expected) in [
            ("169.254.169.254", true),
            ("169.254.170.2", true),
            ("::ffff:169.254.169.254", true),
            ("64:ff9b::a9fe:a9fe", true),
            ("fe80::a9fe:a9fe", true),
            ("fd00:ec2::23", true),
            ("100.100.100.200", true),
            ("100.100.100.201", false),
            ("64:ff9b::192.0.2.1", false),
            ("fd00::1", false),
            ("127.0.0.1", false),
        ] {
            assert_eq!(is_metadata(host.parse().unwrap()), expected, "{host}");
        }
    }

    #[test]
    fn a_name_keeps_only_its_other_addresses() {
        let [metadata, other] = ["169.254.169.254:0", "192.0.2.1:0"].map(|it| it.parse().unwrap());
        assert_eq!(without_metadata(vec![metadata, other]), Ok(vec![other]));
        assert_eq!(without_metadata(vec![metadata]), Err(REFUSAL));
    }
}
