//! The keys by which a record and a Node find each other, each in one spelling.

use std::net::IpAddr;

use uuid::Uuid;
use wasm_ccm_sdk::system_uuid::SystemUuid;
use wasm_ccm_sdk::{Address, Instance, Node};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum By {
    Name,
    SystemUuid,
    Serial,
    Address,
}

impl By {
    pub const ALL: [Self; 4] = [Self::Name, Self::SystemUuid, Self::Serial, Self::Address];

    /// Its key under `match`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Name => "name",
            Self::SystemUuid => "systemUUID",
            Self::Serial => "serial",
            Self::Address => "address",
        }
    }

    /// Such as `name web-1`. `None` for text that names no machine.
    pub fn key(self, text: &str) -> Option<String> {
        let text = text.trim();
        let value = match self {
            _ if text.is_empty() => return None,
            Self::Name | Self::Serial => text.to_lowercase(),
            Self::SystemUuid => SystemUuid::parse(text)?.to_string(),
            Self::Address => parse_ip(text).filter(|ip| !ip.is_unspecified())?.to_string(),
        };
        Some(format!("{} {value}", self.name()))
    }

    /// `instance` is what a policy knows of the machine.
    pub fn keys_of(self, node: &Node, instance: Option<&Instance>) -> Vec<String> {
        let texts = match self {
            Self::Name => vec![node.name.clone()],
            Self::SystemUuid => {
                // Some firmware shows the first three groups in the other byte order.
                let swap = |uuid: Uuid| Uuid::from_bytes(uuid.to_bytes_le()).to_string();
                let uuid = SystemUuid::parse(&node.system_uuid).map(|uuid| uuid.to_string());
                let swapped = uuid.as_ref().and_then(|text| text.parse().ok()).map(swap);
                uuid.into_iter().chain(swapped).collect()
            }
            Self::Serial => {
                let serial = instance.and_then(|instance| instance.fact("serialNumber"));
                serial.map(str::to_owned).into_iter().collect()
            }
            Self::Address => {
                let of_machine = instance.into_iter().flat_map(|instance| &instance.addresses);
                let ips = node.addresses.iter().chain(of_machine).filter_map(Address::ip);
                node.provided_ips.iter().cloned().chain(ips.map(|ip| ip.to_string())).collect()
            }
        };
        texts.iter().filter_map(|text| self.key(text)).collect()
    }
}

/// Inventories often write an address with the length of its prefix.
pub fn parse_ip(text: &str) -> Option<IpAddr> {
    let address = text.split_once('/').map_or(text, |(address, _length)| address);
    address.parse::<IpAddr>().ok().map(|ip| ip.to_canonical())
}
