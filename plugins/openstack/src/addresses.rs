//! A server's addresses, in the order that the OpenStack CCM gives them, and `[Networking]`.

use std::net::IpAddr;

use ipnet::IpNet;
use wasm_ccm_sdk::Address;
use wasm_ccm_sdk::AddressKind::{ExternalIp, Hostname, InternalIp};

use crate::config::File;
use crate::instances::Server;
use crate::ports::Port;

pub struct Settings {
    without_ipv6: bool,
    public_networks: Vec<String>,
    internal_networks: Vec<String>,
    order: Vec<IpNet>,
}

/// The items of a list whose separators are commas or blanks.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ' ', '\t']).filter(|word| !word.is_empty())
}

impl Settings {
    pub fn read(file: &File) -> Result<Self, String> {
        let range = |word: &str| word.parse().map_err(|_| format!("{word:?} is not a CIDR range"));
        let ranges = |text: &str| words(text).map(range).collect();
        Ok(Self {
            without_ipv6: file.switch("networking", "ipv6-support-disabled")?.unwrap_or(false),
            public_networks: file.list("networking", "public-network-name"),
            internal_networks: file.list("networking", "internal-network-name"),
            order: file.parsed("networking", "address-sort-order", ranges)?.unwrap_or_default(),
        })
    }

    pub fn addresses(&self, server: &Server, ports: &[Port]) -> Vec<Address> {
        let active = ports.iter().filter(|port| port.status == "ACTIVE");
        let fixed = active.flat_map(|port| &port.fixed_ips);
        let mut all: Vec<_> = fixed.map(|it| Address::new(InternalIp, it.ip_address)).collect();
        all.extend(
            [&server.access_ipv4, &server.access_ipv6].map(|it| Address::new(ExternalIp, it)),
        );
        all.extend(server.metadata.get("hostname").map(|name| Address::new(Hostname, name)));
        for (network, attached) in &server.addresses {
            let is_public = self.public_networks.contains(network);
            let is_internal = !is_public
                && (self.internal_networks.is_empty() || self.internal_networks.contains(network));
            for it in attached {
                let is_floating = it.kind == "floating";
                if !is_floating && !is_internal {
                    all.retain(|known| known.ip() != Some(it.addr));
                }
                if is_floating || is_public {
                    all.push(Address::new(ExternalIp, it.addr));
                } else if is_internal {
                    all.push(Address::new(InternalIp, it.addr));
                }
            }
        }
        let mut kept = Vec::new();
        for address in all {
            let is_off = self.without_ipv6 && matches!(address.ip(), Some(IpAddr::V6(_)));
            if !is_off && !address.value.is_empty() && !kept.contains(&address) {
                kept.push(address);
            }
        }
        kept.sort_by_key(|address| {
            let rank = |ip| Some((self.order.iter().position(|range| range.contains(&ip))?, ip));
            let rank = address.ip().and_then(rank);
            (rank.is_none(), rank)
        });
        kept
    }
}
