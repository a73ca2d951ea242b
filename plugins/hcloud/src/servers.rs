//! Cloud servers, read through a cache that all calls share.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wasm_ccm_sdk::Failure;
use wasm_ccm_sdk::cache::{self, notes};

use crate::api::{self, Api};

const PAGES: &str = "servers/pages";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Server {
    pub id: u64,
    pub name: String,
    pub status: String,
    pub server_type: Named,
    pub location: Named,
    public_net: PublicNet,
    pub private_net: Vec<Attachment>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Named {
    pub name: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct PublicNet {
    ipv4: Option<PublicIp>,
    ipv6: Option<PublicIp>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct PublicIp {
    ip: String,
}

/// The place of a server or a balancer in a private network.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Attachment {
    pub network: u64,
    pub ip: Ipv4Addr,
    #[serde(default)]
    pub alias_ips: Vec<Ipv4Addr>,
}

impl Attachment {
    pub fn addresses(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.alias_ips.iter().copied().chain([self.ip])
    }
}

impl Server {
    pub fn ipv4(&self) -> Option<Ipv4Addr> {
        self.public_net.ipv4.as_ref()?.ip.parse().ok()
    }

    /// The first address of its /64.
    pub fn ipv6_prefix(&self) -> Option<Ipv6Addr> {
        self.public_net.ipv6.as_ref()?.ip.strip_suffix("/64")?.parse().ok()
    }

    pub fn attachment(&self, network: u64) -> Option<&Attachment> {
        self.private_net.iter().find(|attachment| attachment.network == network)
    }
}

/// Asks the API, not the cache.
pub fn fetch(api: &Api, id: u64) -> Result<Option<Server>, Failure> {
    api.find(format!("servers/{id}"), "server")
}

pub fn list(api: &Api, max_age: Duration) -> Result<Vec<Server>, Failure> {
    cache::shared("servers", max_age, || {
        // In this order a new server cannot move others to later pages.
        let list: Vec<Server> = api.list(api::get("servers").query("sort", "id:asc"))?;
        notes::set(PAGES, &list.len().div_ceil(api::PAGE_SIZE), Duration::from_secs(3600));
        Ok(list)
    })
}

pub fn count(api: &Api) -> Result<u64, Failure> {
    let reply = api.send(api::get("servers").query("per_page", 1))?;
    match reply["meta"]["pagination"]["total_entries"].as_u64() {
        Some(total) => Ok(total),
        // The API need not know the total.
        None => Ok(list(api, Duration::ZERO)?.len() as u64),
    }
}

/// How many requests the last list took.
pub fn pages() -> usize {
    notes::get(PAGES).unwrap_or(1)
}

/// The project's servers as of at most some time ago.
pub struct Inventory<'a> {
    pub api: &'a Api,
    pub max_age: Duration,
    /// Missing when asking for each server takes fewer requests than the list has pages.
    list: Option<Vec<Server>>,
}

impl<'a> Inventory<'a> {
    /// `wanted` is about how many servers will be asked for.
    pub fn open(api: &'a Api, max_age: Duration, wanted: usize) -> Result<Self, Failure> {
        if wanted < pages() {
            return Ok(Self { api, max_age, list: None });
        }
        Ok(Self { api, max_age, list: Some(list(api, max_age)?) })
    }

    pub fn by_id(&self, id: u64) -> Result<Option<Server>, Failure> {
        match &self.list {
            Some(list) => Ok(list.iter().find(|server| server.id == id).cloned()),
            None => cache::shared(&format!("server/{id}"), self.max_age, || fetch(self.api, id)),
        }
    }

    pub fn by_name(&self, name: &str) -> Result<Option<Server>, Failure> {
        match &self.list {
            Some(list) => Ok(list.iter().find(|server| server.name == name).cloned()),
            None => cache::shared(&format!("server-named/{name}"), self.max_age, || {
                self.api.named("servers", name)
            }),
        }
    }
}
