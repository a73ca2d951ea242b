//! With `manage-security-groups`, a group on the members' ports that admits the Service's traffic.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::json;
use wasm_ccm_sdk::provider_id::ProviderId;
use wasm_ccm_sdk::step::Step;
use wasm_ccm_sdk::{Failure, Family, Service, settings};

use super::Pass;
use super::octavia::{LoadBalancer, check_time, is_ovn, path};
use super::ownership::cut;
use super::wanted::admitted;
use crate::instances::ServerId;
use crate::{cloud, ports};

#[derive(Deserialize)]
struct Group {
    id: String,
    name: String,
    security_group_rules: Vec<Present>,
}

#[derive(Deserialize)]
struct Present {
    id: String,
    #[serde(flatten)]
    rule: Rule,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Rule {
    direction: String,
    ethertype: String,
    protocol: Option<String>,
    remote_ip_prefix: Option<String>,
    port_range_min: Option<u16>,
    port_range_max: Option<u16>,
}

#[derive(Deserialize)]
struct Subnet {
    cidr: String,
}

fn admit(clients: &IpNet, protocol: &str, port: u16) -> Rule {
    Rule {
        direction: "ingress".into(),
        ethertype: if clients.addr().is_ipv4() { "IPv4" } else { "IPv6" }.into(),
        protocol: Some(protocol.to_lowercase()),
        remote_ip_prefix: Some(clients.to_string()),
        port_range_min: Some(port),
        port_range_max: Some(port),
    }
}

impl Pass<'_> {
    fn group_name(&self) -> String {
        let Service { uid, namespace, name, .. } = self.service;
        cut(format!("lb-sg-{uid}-{namespace}-{name}"))
    }

    fn group(&self) -> Result<Option<Group>, Failure> {
        let name = self.group_name();
        let found: Vec<Group> =
            cloud::list(self.cloud.neutron("GET", "security-groups")?.query("name", &name))?;
        Ok(found.into_iter().find(|group| group.name == name))
    }

    fn rules(&self, balancer: &LoadBalancer) -> Result<BTreeSet<Rule>, Failure> {
        let unknown =
            || Failure::retryable("the members' subnet is not known: set member-subnet-id");
        let subnet = self.member_subnet(balancer)?.ok_or_else(unknown)?;
        let Subnet { cidr } = cloud::fetch(self.cloud.neutron("GET", &path("subnets", &subnet))?)?;
        let subnet: IpNet = cidr.parse().map_err(|_| unknown())?;
        let mut clients = BTreeSet::from([subnet]);
        // OVN leaves a packet's source as it is, so this group is its only filter.
        if is_ovn(&balancer.provider) {
            let everyone = IpNet::new_assert(subnet.addr(), 0).trunc();
            let admitted = admitted(self.service, Some(Family::of(subnet.addr())));
            clients = admitted.unwrap_or([everyone].into());
        }
        let mut rules = BTreeSet::new();
        for port in self.service.ports.iter().filter(|port| port.node_port != 0) {
            rules.extend(clients.iter().map(|range| admit(range, &port.protocol, port.node_port)));
        }
        rules.extend(self.service.health_check_node_port.map(|port| admit(&subnet, "TCP", port)));
        Ok(rules)
    }

    pub(super) fn sync_security_group(&self, balancer: &LoadBalancer) -> Step<()> {
        if !self.settings.manages_security_groups {
            return self.remove_security_group();
        }
        let mut missing = self.rules(balancer)?;
        let group = match self.group()? {
            Some(group) => group,
            None => {
                let Service { namespace, name, .. } = self.service;
                let cluster = settings::cluster_name();
                let description =
                    format!("For the Service {namespace}/{name} of cluster {cluster}");
                let fields = json!({"name": self.group_name(), "description": cut(description)});
                let request = self.cloud.neutron("POST", "security-groups")?;
                cloud::fetch(request.json(&json!({"security_group": fields})))?
            }
        };
        // That includes a new group's default rules, which would let the Nodes send anything.
        let rules = group.security_group_rules.iter();
        let unwanted: Vec<&Present> =
            rules.filter(|present| !missing.remove(&present.rule)).collect();
        for rule in missing {
            check_time()?;
            let mut fields = json!(rule);
            fields["security_group_id"] = json!(group.id);
            let request = self.cloud.neutron("POST", "security-group-rules")?;
            cloud::fetch::<Present>(request.json(&json!({"security_group_rule": fields})))?;
        }
        for Present { id, .. } in unwanted {
            check_time()?;
            cloud::send_if_found(
                &self.cloud.neutron("DELETE", &path("security-group-rules", id))?,
            )?;
        }
        self.put_on_members(&group)
    }

    /// Gives new members the group as it is, unless it is still half made.
    pub(super) fn extend_security_group(&self) -> Step<()> {
        let is_whole =
            |it: &Group| it.security_group_rules.iter().all(|it| it.rule.direction == "ingress");
        self.group()?.filter(is_whole).map_or(Ok(()), |group| self.put_on_members(&group))
    }

    fn put_on_members(&self, group: &Group) -> Step<()> {
        let selected = self.selected();
        let servers = selected.values().filter_map(|node| ProviderId::<ServerId>::of(node).own());
        let servers: Vec<String> = servers.map(|server| server.uuid).collect();
        let servers: Vec<&str> = servers.iter().map(String::as_str).collect();
        for mut port in ports::with(&self.cloud, "device_id", &servers)? {
            let is_member = port.fixed_ips.iter().any(|it| selected.contains_key(&it.ip_address));
            let can_have = port.port_security_enabled != Some(false);
            if is_member && can_have && !port.security_groups.contains(&group.id) {
                check_time()?;
                port.security_groups.push(group.id.clone());
                port.update(&self.cloud, json!({"security_groups": port.security_groups}))?;
            }
        }
        Ok(())
    }

    pub(super) fn remove_security_group(&self) -> Step<()> {
        let Some(Group { id, .. }) = self.group()? else { return Ok(()) };
        for mut port in ports::with(&self.cloud, "security_groups", &[&id])? {
            if port.security_groups.contains(&id) {
                check_time()?;
                port.security_groups.retain(|group| *group != id);
                port.update(&self.cloud, json!({"security_groups": port.security_groups}))?;
            }
        }
        cloud::send_if_found(&self.cloud.neutron("DELETE", &path("security-groups", &id))?)?;
        Ok(())
    }
}
