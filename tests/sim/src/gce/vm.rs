//! Machines, as tests describe them.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::store::{Store, link, region_of, text};
use super::{PROJECT, addresses};

/// A machine. Set the fields with `Vm { spot: true, ..Vm::new(name, zone) }`.
#[derive(Debug, Clone, Default)]
pub struct Vm {
    pub name: String,
    pub zone: String,
    pub project: String,
    /// The project of its network, if that is shared.
    pub network_project: Option<String>,
    pub subnetwork: String,
    pub machine_type: String,
    pub spot: bool,
    pub tags: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub alias_ranges: Vec<String>,
    /// Chosen from the subnet if empty.
    pub internal_ip: String,
    /// Whether it gets an `external_ip`.
    pub public: bool,
    pub internal_ipv6: Option<String>,
    pub external_ipv6: Option<String>,
    /// Filled in on creation.
    pub external_ip: Option<String>,
    /// Filled in on creation.
    pub id: String,
}

impl Vm {
    /// A public `e2-medium`, tagged with its name's first part so that firewalls can target it.
    pub fn new(name: &str, zone: &str) -> Self {
        let tag = name.split(|c: char| !c.is_ascii_lowercase()).next().unwrap_or(name);
        Self {
            name: name.into(),
            zone: zone.into(),
            project: PROJECT.into(),
            subnetwork: "default".into(),
            machine_type: "e2-medium".into(),
            tags: vec![tag.into()],
            public: true,
            ..Self::default()
        }
    }

    pub fn provider_id(&self) -> String {
        format!("gce://{}/{}/{}", self.project, self.zone, self.name)
    }

    pub fn path(&self) -> String {
        format!("projects/{}/zones/{}/instances/{}", self.project, self.zone, self.name)
    }

    pub(super) fn create(mut self, store: &mut Store) -> Self {
        let zone = format!("projects/{}/zones/{}", self.project, self.zone);
        store.get(&zone).expect("the machine's project and zone exist");
        let instance = json!({
            "kind": "compute#instance",
            "status": "RUNNING",
            "machineType": link(&format!("{zone}/machineTypes/{}", self.machine_type)),
            "canIpForward": true,
            "networkInterfaces": [self.interface(store)],
            "tags": if self.tags.is_empty() { json!({}) } else { json!({"items": self.tags}) },
            "labels": (!self.labels.is_empty()).then_some(&self.labels),
            "scheduling": {
                "preemptible": self.spot,
                "provisioningModel": if self.spot { "SPOT" } else { "STANDARD" },
            },
            "lastStartTimestamp": store.timestamp(),
            "disks": [{"boot": true, "source": link(&format!("{zone}/disks/{}", self.name))}],
            "metadata": {"items": [{"key": "startup-script", "value": "#!/bin/sh\n"}]},
        });
        store.put(&self.path(), instance);
        self.id = text(&store.resources[&self.path()]["id"]).to_owned();
        self
    }

    fn interface(&mut self, store: &mut Store) -> Value {
        let host = format!("projects/{}", self.network_project.as_ref().unwrap_or(&self.project));
        let region = region_of(&self.zone);
        let subnet = format!("{host}/regions/{region}/subnetworks/{}", self.subnetwork);
        if self.internal_ip.is_empty() {
            let ip = addresses::new_internal(store, &subnet).expect("the machine's subnet exists");
            self.internal_ip = ip.to_string();
        }
        let mut nic = json!({
            "name": "nic0",
            "network": store.resources[&subnet]["network"],
            "subnetwork": link(&subnet),
            "networkIP": self.internal_ip,
            "stackType": "IPV4_ONLY",
        });
        if self.public {
            self.external_ip = Some(new_external(store));
            nic["accessConfigs"] = json!([{"type": "ONE_TO_ONE_NAT", "natIP": self.external_ip}]);
        }
        if let Some(ip) = &self.internal_ipv6 {
            nic["stackType"] = json!("IPV4_IPV6");
            nic["ipv6AccessType"] = json!("INTERNAL");
            nic["ipv6Address"] = json!(ip);
            nic["internalIpv6PrefixLength"] = json!(96);
        }
        if let Some(ip) = &self.external_ipv6 {
            nic["stackType"] = json!("IPV4_IPV6");
            nic["ipv6AccessType"] = json!("EXTERNAL");
            nic["ipv6AccessConfigs"] = json!([{"type": "DIRECT_IPV6", "externalIpv6": ip, "externalIpv6PrefixLength": 96}]);
        }
        if !self.alias_ranges.is_empty() {
            let ranges = self.alias_ranges.iter().map(|range| json!({"ipCidrRange": range}));
            nic["aliasIpRanges"] = ranges.collect();
            let ranges = self.alias_ranges.iter().filter_map(|range| range.parse::<IpNet>().ok());
            store.subnet_ranges.extend(ranges);
        }
        nic
    }

    pub(super) fn power_off(&self, store: &mut Store) {
        self.switch(store, "TERMINATED", "lastStopTimestamp", json!({"type": "ONE_TO_ONE_NAT"}));
    }

    pub(super) fn power_on(&self, store: &mut Store) {
        let access = json!({"type": "ONE_TO_ONE_NAT", "natIP": new_external(store)});
        self.switch(store, "RUNNING", "lastStartTimestamp", access);
    }

    fn switch(&self, store: &mut Store, status: &str, stamp: &str, access: Value) {
        let now = store.timestamp();
        let instance = store.resources.get_mut(&self.path()).expect("the machine exists");
        instance["status"] = json!(status);
        instance[stamp] = now;
        if self.public {
            instance["networkInterfaces"][0]["accessConfigs"] = json!([access]);
        }
    }
}

fn new_external(store: &mut Store) -> String {
    Ipv4Addr::from(u32::from(Ipv4Addr::new(198, 19, 0, 0)) + store.next_serial()).to_string()
}
