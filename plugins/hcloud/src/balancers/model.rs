//! A load balancer as the API shows it.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::servers::Attachment;

#[derive(Clone, Deserialize)]
pub struct LoadBalancer {
    pub id: u64,
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub load_balancer_type: Kind,
    pub location: Location,
    pub algorithm: Value,
    pub protection: Protection,
    pub public_net: PublicNet,
    pub private_net: Vec<Attachment>,
    /// Kept as JSON, since only the fields that a Service sets are compared.
    pub services: Vec<Value>,
    pub targets: Vec<Value>,
}

#[derive(Clone, Deserialize)]
pub struct Kind {
    pub name: String,
    pub max_services: usize,
    pub max_targets: usize,
    #[serde(default)]
    pub deprecation: Value,
}

#[derive(Clone, Deserialize)]
pub struct Location {
    pub name: String,
    pub network_zone: String,
}

#[derive(Clone, Deserialize)]
pub struct Protection {
    pub delete: bool,
}

#[derive(Clone, Deserialize)]
pub struct PublicNet {
    pub enabled: bool,
    pub ipv4: PublicIp,
    pub ipv6: PublicIp,
}

#[derive(Clone, Deserialize)]
pub struct PublicIp {
    /// Of its Primary IP.
    pub id: Option<u64>,
    pub ip: Option<String>,
    pub dns_ptr: Option<String>,
}

/// A target of a kind that this plugin manages.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Server { id: u64, private: bool },
    Ip(String),
}

impl Target {
    /// What names it in a request.
    pub fn key(&self) -> Value {
        match self {
            Target::Server { id, .. } => json!({"type": "server", "server": {"id": id}}),
            Target::Ip(ip) => json!({"type": "ip", "ip": {"ip": ip}}),
        }
    }

    pub fn is_private(&self) -> bool {
        match self {
            Target::Server { private, .. } => *private,
            Target::Ip(ip) => ip.parse().is_ok_and(|ip: Ipv4Addr| ip.is_private()),
        }
    }

    pub fn to_json(&self) -> Value {
        let mut body = self.key();
        if let Target::Server { private, .. } = self {
            body["use_private_ip"] = json!(private);
        }
        body
    }
}

impl LoadBalancer {
    pub fn path(&self) -> String {
        format!("load_balancers/{}", self.id)
    }

    /// Whether it stands in, in a dry run, for one that would be created.
    pub fn is_imagined(&self) -> bool {
        self.id == 0
    }

    /// Those at which clients can reach it.
    pub fn addresses(&self) -> Vec<String> {
        let mut addresses: Vec<_> = self.private_net.iter().map(|it| it.ip.to_string()).collect();
        if self.public_net.enabled {
            addresses
                .extend(self.public_net.ipv4.ip.iter().chain(&self.public_net.ipv6.ip).cloned());
        }
        addresses
    }

    pub fn service(&self, port: u16) -> Option<&Value> {
        self.services.iter().find(|service| service["listen_port"] == port)
    }

    /// Targets by label selector are somebody else's, and are left out.
    pub fn managed_targets(&self) -> Vec<Target> {
        let parse = |target: &Value| match target["type"].as_str()? {
            "server" => Some(Target::Server {
                id: target["server"]["id"].as_u64()?,
                private: target["use_private_ip"] == true,
            }),
            "ip" => Some(Target::Ip(target["ip"]["ip"].as_str()?.to_owned())),
            _ => None,
        };
        self.targets.iter().filter_map(parse).collect()
    }
}
