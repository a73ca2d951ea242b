//! What a project holds. Tests read and edit these fields freely.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::actions::Action;

pub type Labels = BTreeMap<String, String>;

pub const CREATED: &str = "2025-01-01T00:00:00Z";
pub const LOCATIONS: [(&str, &str); 6] = [
    ("fsn1", "eu-central"),
    ("nbg1", "eu-central"),
    ("hel1", "eu-central"),
    ("ash", "us-east"),
    ("hil", "us-west"),
    ("sin", "ap-southeast"),
];

pub struct Project {
    pub servers: BTreeMap<u64, Server>,
    pub networks: BTreeMap<u64, Network>,
    pub balancers: BTreeMap<u64, Balancer>,
    pub certificates: BTreeMap<u64, Certificate>,
    pub primary_ips: BTreeMap<u64, PrimaryIp>,
    /// The dedicated servers of the project's owner.
    pub robot_servers: BTreeMap<u64, RobotServer>,
    /// How long an action runs, and so locks its resource.
    pub action_time: Duration,
    /// The longest page that is served.
    pub page_size: usize,
    /// Without it, every list's `total_entries` is null.
    pub knows_totals: bool,
    /// Requests per hour.
    pub rate_limit: u32,
    /// How many of them are left.
    pub remaining: f64,
    pub(super) refilled: Instant,
    pub(super) actions: Vec<Action>,
    pub(super) last_id: u64,
}

impl Default for Project {
    fn default() -> Self {
        Self {
            servers: BTreeMap::new(),
            networks: BTreeMap::new(),
            balancers: BTreeMap::new(),
            certificates: BTreeMap::new(),
            primary_ips: BTreeMap::new(),
            robot_servers: BTreeMap::new(),
            action_time: Duration::from_millis(50),
            page_size: 50,
            knows_totals: true,
            rate_limit: 3600,
            remaining: 3600.0,
            refilled: Instant::now(),
            actions: Vec::new(),
            last_id: 9000,
        }
    }
}

impl Project {
    pub(super) fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

pub fn location(name: &str) -> Value {
    let index = LOCATIONS.iter().position(|(known, _)| *known == name).unwrap_or(0);
    json!({"id": index + 1, "name": name, "description": name, "country": "DE", "city": name,
        "latitude": 50.0, "longitude": 12.0, "network_zone": LOCATIONS[index].1})
}

/// The `id`th address of 198.18.0.0/15, which is reserved for tests.
fn public_ipv4(id: u64) -> Ipv4Addr {
    Ipv4Addr::from(0xc612_0000 | (id & 0x1_ffff) as u32)
}

#[derive(Debug, Clone)]
pub struct Server {
    pub id: u64,
    pub name: String,
    /// `running`, `off`, `starting` and so on.
    pub status: String,
    pub server_type: String,
    pub location: String,
    pub ipv4: Option<Ipv4Addr>,
    /// The first address of its /64.
    pub ipv6: Option<Ipv6Addr>,
    /// Its address in each network.
    pub private: BTreeMap<u64, Ipv4Addr>,
    pub labels: Labels,
}

impl Server {
    /// A running `cx22` in `fsn1` with `198.18.0.ID` and `2001:db8:0:ID::/64`.
    pub fn new(id: u64, name: &str) -> Self {
        Self {
            id,
            name: name.to_owned(),
            status: "running".to_owned(),
            server_type: "cx22".to_owned(),
            location: "fsn1".to_owned(),
            ipv4: Some(public_ipv4(id)),
            ipv6: Some(Ipv6Addr::new(0x2001, 0xdb8, 0, id as u16, 0, 0, 0, 0)),
            private: BTreeMap::new(),
            labels: Labels::new(),
        }
    }

    pub fn attached(mut self, network: u64, ip: &str) -> Self {
        self.private.insert(network, ip.parse().expect("an IPv4 address"));
        self
    }

    pub(super) fn to_json(&self) -> Value {
        let ipv4 = self.ipv4.map(
            |ip| json!({"id": self.id, "ip": ip, "blocked": false, "dns_ptr": "static.example"}),
        );
        let ipv6 = self.ipv6.map(
            |ip| json!({"id": self.id, "ip": format!("{ip}/64"), "blocked": false, "dns_ptr": []}),
        );
        let private = self.private.iter().map(|(network, ip)| {
            json!({"network": network, "ip": ip, "alias_ips": [], "mac_address": "86:00:00:00:00:01"})
        });
        json!({"id": self.id, "name": self.name, "status": self.status, "created": CREATED,
            "server_type": {"id": 1, "name": self.server_type, "architecture": "x86"},
            "location": location(&self.location), "labels": self.labels,
            "public_net": {"ipv4": ipv4, "ipv6": ipv6, "floating_ips": [], "firewalls": []},
            "private_net": private.collect::<Value>(), "locked": false, "image": null,
            "protection": {"delete": false, "rebuild": false}, "volumes": []})
    }
}

/// A public address that outlives the balancer which has it.
#[derive(Debug, Clone)]
pub struct PrimaryIp {
    pub ip: IpAddr,
    pub location: String,
}

#[derive(Debug, Clone)]
pub struct Network {
    pub id: u64,
    pub name: String,
    pub range: Ipv4Net,
    pub subnets: Vec<Ipv4Net>,
    /// Destinations with their gateways.
    pub routes: Vec<(Ipv4Net, Ipv4Addr)>,
}

impl Network {
    /// `10.0.0.0/8` with the subnet `10.0.0.0/16`.
    pub fn new(id: u64, name: &str) -> Self {
        let prefix = |length| Ipv4Net::new_assert(Ipv4Addr::new(10, 0, 0, 0), length);
        Self {
            id,
            name: name.to_owned(),
            range: prefix(8),
            subnets: vec![prefix(16)],
            routes: vec![],
        }
    }

    pub fn route(mut self, destination: &str, gateway: &str) -> Self {
        self.routes.push((destination.parse().expect("a prefix"), gateway.parse().expect("an IP")));
        self
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Server { id: u64, private: bool },
    Ip(String),
    Selector(String),
}

impl Target {
    pub fn server(&self) -> Option<u64> {
        match self {
            Target::Server { id, .. } => Some(*id),
            _ => None,
        }
    }

    fn to_json(&self) -> Value {
        match self {
            Target::Server { id, private } => json!({"type": "server", "server": {"id": id},
                "use_private_ip": private, "health_status": []}),
            Target::Ip(ip) => json!({"type": "ip", "ip": {"ip": ip}, "health_status": []}),
            Target::Selector(selector) => json!({"type": "label_selector", "targets": [],
                "label_selector": {"selector": selector}, "use_private_ip": false}),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct BalancerType {
    pub id: u64,
    pub name: &'static str,
    pub max_services: usize,
    pub max_targets: usize,
}

pub static BALANCER_TYPES: [BalancerType; 3] = [
    BalancerType { id: 1, name: "lb11", max_services: 5, max_targets: 25 },
    BalancerType { id: 2, name: "lb21", max_services: 15, max_targets: 75 },
    BalancerType { id: 3, name: "lb31", max_services: 30, max_targets: 150 },
];

impl BalancerType {
    pub(super) fn to_json(&self) -> Value {
        json!({"id": self.id, "name": self.name, "description": self.name, "prices": [],
            "max_services": self.max_services, "max_targets": self.max_targets,
            "max_connections": 10000, "max_assigned_certificates": 10,
            "deprecated": null, "deprecation": null})
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Balancer {
    pub id: u64,
    pub name: String,
    pub labels: Labels,
    pub kind: &'static BalancerType,
    pub location: String,
    pub algorithm: String,
    pub public: bool,
    pub ipv4: Ipv4Addr,
    pub ipv6: Ipv6Addr,
    /// The IDs of those two addresses.
    pub primary_ips: [u64; 2],
    /// Reverse DNS names by address.
    pub dns_ptr: BTreeMap<String, String>,
    /// Its network and its address there.
    pub private: Option<(u64, Ipv4Addr)>,
    /// By listen port, as the API shows them.
    pub services: BTreeMap<u16, Value>,
    pub targets: Vec<Target>,
    pub protected: bool,
}

impl Balancer {
    /// A public `lb11` in `fsn1` with no services or targets.
    pub fn new(id: u64, name: &str) -> Self {
        Self {
            id,
            name: name.to_owned(),
            labels: Labels::new(),
            kind: &BALANCER_TYPES[0],
            location: "fsn1".to_owned(),
            algorithm: "round_robin".to_owned(),
            public: true,
            ipv4: public_ipv4(id),
            ipv6: Ipv6Addr::new(0x2001, 0xdb8, 1, id as u16, 0, 0, 0, 1),
            primary_ips: [1_000_000 + id, 2_000_000 + id],
            dns_ptr: BTreeMap::new(),
            private: None,
            services: BTreeMap::new(),
            targets: Vec::new(),
            protected: false,
        }
    }

    /// Adds a TCP service with the API's defaults.
    pub fn forwarding(mut self, listen: u16, destination: u16) -> Self {
        self.services.insert(listen, default_service(listen, destination));
        self
    }

    /// The IDs of its server targets, in order.
    pub fn servers(&self) -> Vec<u64> {
        let mut ids: Vec<u64> = self.targets.iter().filter_map(Target::server).collect();
        ids.sort_unstable();
        ids
    }

    pub(super) fn uses_certificate(&self, id: u64) -> bool {
        let lists = self.services.values().filter_map(|it| it["http"]["certificates"].as_array());
        lists.flatten().any(|used| *used == id)
    }

    pub(super) fn to_json(&self) -> Value {
        let address = |index: usize, ip: String| json!({"id": self.primary_ips[index], "dns_ptr": self.dns_ptr.get(&ip), "ip": ip});
        let private = self.private.iter().map(|(id, ip)| json!({"network": id, "ip": ip}));
        json!({"id": self.id, "name": self.name, "labels": self.labels, "created": CREATED,
            "load_balancer_type": self.kind.to_json(), "location": location(&self.location),
            "algorithm": {"type": self.algorithm}, "protection": {"delete": self.protected},
            "public_net": {"enabled": self.public, "ipv4": address(0, self.ipv4.to_string()),
                "ipv6": address(1, self.ipv6.to_string())},
            "private_net": private.collect::<Value>(),
            "services": self.services.values().cloned().collect::<Value>(),
            "targets": self.targets.iter().map(Target::to_json).collect::<Value>(),
            "included_traffic": 0, "outgoing_traffic": null, "ingoing_traffic": null})
    }
}

pub fn default_service(listen: u16, destination: u16) -> Value {
    json!({"protocol": "tcp", "listen_port": listen, "destination_port": destination,
        "proxyprotocol": false, "health_check": {"protocol": "tcp", "port": destination,
            "interval": 15, "timeout": 10, "retries": 3}})
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Certificate {
    pub id: u64,
    pub name: String,
    pub labels: Labels,
    pub managed: bool,
    pub domains: Vec<String>,
}

impl Certificate {
    pub fn uploaded(id: u64, name: &str) -> Self {
        Self { id, name: name.to_owned(), labels: Labels::new(), managed: false, domains: vec![] }
    }
}

#[derive(Debug, Clone)]
pub struct RobotServer {
    pub name: String,
    pub ipv4: Ipv4Addr,
    pub ipv6: Ipv6Addr,
    pub product: String,
    pub datacenter: String,
    pub running: bool,
}

impl RobotServer {
    pub fn new(number: u64, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ipv4: public_ipv4(0x1_0000 | number),
            ipv6: Ipv6Addr::new(0x2001, 0xdb8, 2, number as u16, 0, 0, 0, 0),
            product: "Server Auction".to_owned(),
            datacenter: "NBG1-DC1".to_owned(),
            running: true,
        }
    }
}
