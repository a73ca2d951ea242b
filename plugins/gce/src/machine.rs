//! A Compute instance, and what it means for its Node.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use wasm_ccm_sdk::{Address, AddressKind, Instance, Node, PodOffer, Power};

use crate::names::{self, Location, last};

/// The field mask for [`Machine`]. It leaves out `metadata`, which is large and holds secrets.
pub const FIELDS: &str = "selfLink,id,status,machineType,hostname,labels,tags/items,\
    lastStartTimestamp,lastStopTimestamp,scheduling(preemptible,provisioningModel),\
    networkInterfaces(name,network,subnetwork,networkIP,ipv6Address,accessConfigs/natIP,\
    ipv6AccessConfigs/externalIpv6,aliasIpRanges/ipCidrRange)";

/// Every address of it is routed to the machine.
const IPV6_MACHINE_PREFIX: u8 = 96;
/// The part of a machine's /96 that upstream gives to pods.
const IPV6_POD_PREFIX: u8 = 112;
/// A Node's creation time is cut to whole seconds.
pub const CREATION_PRECISION_MS: u64 = 1000;
/// From a machine's start until its kubelet registers.
const LONGEST_BOOT_MS: u64 = 10 * 60_000;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    #[serde(alias = "selfLink", with = "link")]
    pub location: Location,
    pub id: String,
    #[serde(default)]
    status: String,
    #[serde(default)]
    machine_type: String,
    hostname: Option<String>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    pub tags: Tags,
    last_start_timestamp: Option<String>,
    last_stop_timestamp: Option<String>,
    #[serde(default)]
    scheduling: Scheduling,
    #[serde(default)]
    network_interfaces: Vec<Interface>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tags {
    pub items: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Scheduling {
    preemptible: bool,
    provisioning_model: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Interface {
    name: String,
    network: String,
    subnetwork: String,
    #[serde(rename = "networkIP")]
    network_ip: String,
    ipv6_address: String,
    access_configs: Vec<Access>,
    ipv6_access_configs: Vec<Access>,
    alias_ip_ranges: Vec<AliasRange>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Access {
    /// Empty while the machine is stopped.
    #[serde(alias = "natIP", alias = "externalIpv6")]
    ip: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AliasRange {
    ip_cidr_range: String,
}

mod link {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use crate::names::Location;

    pub fn serialize<S: Serializer>(location: &Location, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&location.path())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Location, D::Error> {
        Location::from_link(&String::deserialize(from)?)
            .ok_or_else(|| D::Error::custom("selfLink names no instance"))
    }
}

impl Interface {
    fn external_ipv6(&self) -> Option<IpAddr> {
        self.ipv6_access_configs.iter().rev().find_map(|access| access.ip.parse().ok())
    }

    /// A machine in an external IPv6 subnet has no other address to be reached at from inside.
    fn ipv6(&self) -> Option<IpAddr> {
        self.ipv6_address.parse().ok().or_else(|| self.external_ipv6())
    }

    fn addresses(&self) -> Vec<(AddressKind, IpAddr)> {
        use AddressKind::{ExternalIp, InternalIp};
        let nat = self.access_configs.iter().map(|access| (ExternalIp, access.ip.parse().ok()));
        let all = [(InternalIp, self.network_ip.parse().ok())].into_iter().chain(nat);
        let all = all.chain([(InternalIp, self.ipv6()), (ExternalIp, self.external_ipv6())]);
        all.filter_map(|(kind, ip)| Some((kind, ip?))).collect()
    }

    fn owns(&self, range: &IpNet) -> bool {
        let aliases = self.alias_ip_ranges.iter().map(|alias| alias.ip_cidr_range.parse().ok());
        let ipv6 = self.ipv6().and_then(|ip| IpNet::new(ip, IPV6_MACHINE_PREFIX).ok());
        aliases.chain([ipv6]).flatten().any(|own: IpNet| own.contains(range))
    }

    fn pod_offers(&self) -> Vec<PodOffer> {
        let aliases = self.alias_ip_ranges.iter().map(|alias| alias.ip_cidr_range.parse().ok());
        let ipv6 = self.ipv6().and_then(|ip| IpNet::new(ip, IPV6_POD_PREFIX).ok());
        let offer = |range: IpNet| PodOffer { cidr: range.trunc().to_string(), exact: true };
        aliases.chain([ipv6]).flatten().map(offer).collect()
    }
}

fn unix_ms(timestamp: &str) -> Option<u64> {
    timestamp.parse::<jiff::Timestamp>().ok()?.as_millisecond().try_into().ok()
}

impl Machine {
    fn primary_interface(&self) -> Option<&Interface> {
        let all = &self.network_interfaces;
        all.iter().find(|interface| interface.name == "nic0").or(all.first())
    }

    /// The path of its first interface's subnet.
    pub fn subnet(&self) -> &str {
        self.primary_interface().map_or("", |interface| names::path_of(&interface.subnetwork))
    }

    pub fn has_ip(&self, ip: IpAddr) -> bool {
        self.network_interfaces.iter().flat_map(Interface::addresses).any(|(_, own)| own == ip)
    }

    pub fn has_ip_of(&self, node: &Node) -> bool {
        node.provided_ips.iter().any(|ip| ip.parse().is_ok_and(|ip| self.has_ip(ip)))
    }

    /// Whether more than its name ties it to the Node. That is needed while a zone is down, since
    /// the Node's own machine may be a namesake there, and a provider ID is permanent.
    pub fn is_tied_to(&self, node: &Node) -> bool {
        if !node.provided_ips.is_empty() {
            return self.has_ip_of(node);
        }
        let Location { project, zone, name } = &self.location;
        if node.name == format!("{name}.{zone}.c.{project}.internal") {
            return true;
        }
        let boot = node.created_ms.saturating_sub(LONGEST_BOOT_MS)
            ..node.created_ms + CREATION_PRECISION_MS;
        let started_ms = self.last_start_timestamp.as_deref().and_then(unix_ms);
        self.power() == Power::Running && started_ms.is_some_and(|ms| boot.contains(&ms))
    }

    /// Whether the network leads these addresses to it without a route.
    pub fn owns(&self, range: &IpNet) -> bool {
        self.network_interfaces.iter().any(|interface| interface.owns(range))
    }

    pub fn is_in_network(&self, path: &str) -> bool {
        self.network_interfaces.iter().any(|interface| names::path_of(&interface.network) == path)
    }

    pub fn power(&self) -> Power {
        match self.status.as_str() {
            "RUNNING" => Power::Running,
            "TERMINATED" | "STOPPED" | "SUSPENDED" => Power::Stopped,
            _ => Power::Unknown,
        }
    }

    fn is_spot(&self) -> bool {
        self.scheduling.preemptible || self.scheduling.provisioning_model == "SPOT"
    }

    /// An instance does not say who stopped it, so any stop of a spot machine counts.
    fn eviction(&self, node: &Node) -> Option<String> {
        if !self.is_spot() {
            return None;
        }
        if matches!(self.status.as_str(), "TERMINATED" | "STOPPED") {
            return Some(format!("spot machine {} is {}", self.location.name, self.status));
        }
        let stopped = self.last_stop_timestamp.as_deref()?;
        (unix_ms(stopped)? >= node.created_ms + CREATION_PRECISION_MS).then(|| {
            let name = &self.location.name;
            format!("spot machine {name} was stopped at {stopped}, after the Node registered")
        })
    }

    pub fn instance(&self, node: &Node, ipv6_first: bool) -> Instance {
        let mut addresses: Vec<_> =
            self.network_interfaces.iter().flat_map(Interface::addresses).collect();
        addresses.sort_by_key(|(_, ip)| ip.is_ipv6() != ipv6_first);
        let own_id = node.provider_id.clone().filter(|id| !id.is_empty());
        let mut instance = Instance {
            instance_id: Some(self.id.clone()),
            addresses: addresses.into_iter().map(|(kind, ip)| Address::new(kind, ip)).collect(),
            zone: Some(self.location.zone.clone()),
            region: Some(names::region_of(&self.location.zone).to_owned()),
            instance_type: Some(last(&self.machine_type).to_owned()),
            power: self.power(),
            spot: self.is_spot(),
            evicted: self.eviction(node),
            pod_offers: self.primary_interface().map(Interface::pod_offers).unwrap_or_default(),
            ..Instance::new(own_id.unwrap_or_else(|| self.location.to_string()))
        };
        self.add_facts(&mut instance);
        instance
    }

    fn add_facts(&self, instance: &mut Instance) {
        instance.add_fact("platform", "gcp");
        instance.add_fact("hostname", self.hostname.as_ref().unwrap_or(&self.location.name));
        instance.add_fact("instanceID", &self.id);
        instance.add_fact("project", &self.location.project);
        instance.add_fact("status", &self.status);
        instance.add_fact("network", self.primary_interface().map_or("", |nic| last(&nic.network)));
        instance.add_fact("subnetwork", last(self.subnet()));
        instance.add_fact("networkTags", self.tags.items.join(","));
        // A label with an empty value is still there.
        let labels = self.labels.iter().map(|(key, value)| (format!("tags.{key}"), value.clone()));
        instance.facts.extend(labels);
    }
}
