//! The private network that `HCLOUD_NETWORK` names.

use std::net::Ipv4Addr;
use std::time::Duration;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use wasm_ccm_sdk::{Failure, cache};

use crate::api::Api;

#[derive(Deserialize)]
pub struct Network {
    pub id: u64,
    pub ip_range: String,
    pub routes: Vec<NetworkRoute>,
    #[serde(default)]
    pub subnets: Vec<Subnet>,
}

#[derive(Deserialize)]
pub struct Subnet {
    #[serde(rename = "type")]
    pub kind: String,
    pub network_zone: String,
    ip_range: Option<String>,
    gateway: Option<Ipv4Addr>,
}

impl Subnet {
    pub fn range(&self) -> Option<Ipv4Net> {
        self.ip_range.as_ref()?.parse().ok()
    }

    /// Whether a server or a balancer can have this address.
    pub fn offers(&self, ip: Ipv4Addr) -> bool {
        self.gateway != Some(ip)
            && self.range().is_some_and(|range| range.network() < ip && ip < range.broadcast())
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetworkRoute {
    pub destination: String,
    pub gateway: Ipv4Addr,
}

pub fn fetch(api: &Api, name_or_id: &str) -> Result<Network, Failure> {
    if let Ok(id) = name_or_id.parse::<u64>()
        && let Some(network) = api.find(format!("networks/{id}"), "network")?
    {
        return Ok(network);
    }
    api.named("networks", name_or_id)?.ok_or_else(|| {
        Failure::retryable(format!(
            "the token's project has no network {name_or_id:?}: check HCLOUD_NETWORK and HCLOUD_TOKEN"
        ))
    })
}

/// The network's ID. A remembered one is checked again unless it `is_expected`, since the name may
/// have passed to another network, or the token to another project.
pub fn id(api: &Api, name_or_id: &str, is_expected: impl Fn(u64) -> bool) -> Result<u64, Failure> {
    let resolve = |seconds| {
        cache::shared("network", Duration::from_secs(seconds), || Ok(fetch(api, name_or_id)?.id))
    };
    let id = resolve(3600)?;
    if is_expected(id) { Ok(id) } else { resolve(2) }
}
