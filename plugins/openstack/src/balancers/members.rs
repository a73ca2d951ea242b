//! The members of a pool: one address of each backend.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wasm_ccm_sdk::members::Diff;
use wasm_ccm_sdk::provider_id::ProviderId;
use wasm_ccm_sdk::step::Step;
use wasm_ccm_sdk::{AddressKind, Failure, Family, Node, Warning};

use super::Pass;
use super::octavia::{LoadBalancer, path};
use super::ownership::Claim;
use crate::instances::ServerId;
use crate::{cloud, ports};

/// An update of all members resets what it leaves out, so what an admin may have set is kept here.
#[derive(Clone, Serialize, Deserialize)]
struct Member {
    #[serde(skip_serializing)]
    id: String,
    name: String,
    address: IpAddr,
    protocol_port: u16,
    monitor_port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subnet_id: Option<String>,
    admin_state_up: bool,
    backup: bool,
    weight: u16,
}

impl Member {
    /// What Octavia tells members apart by.
    fn key(&self) -> (IpAddr, u16) {
        (self.address, self.protocol_port)
    }
}

impl Pass<'_> {
    fn address_of(&self, node: &Node) -> Option<IpAddr> {
        let family = self.service.families.first();
        let of_kind = |kind| node.addresses.iter().filter(move |address| address.kind == kind);
        let addresses = of_kind(AddressKind::InternalIp).chain(of_kind(AddressKind::ExternalIp));
        addresses.filter_map(|it| it.ip()).find(|ip| family.is_none_or(|it| *it == Family::of(*ip)))
    }

    /// The backends that the Service selects, by their addresses.
    pub(super) fn selected(&self) -> BTreeMap<IpAddr, &Node> {
        let is_selected = |node: &&Node| {
            let mut terms = self.wanted.node_selector.iter();
            terms.all(|(key, value)| {
                node.label(key).is_some_and(|it| value.is_empty() || it == value)
            })
        };
        let nodes = self.backends.iter().filter(is_selected);
        nodes.filter_map(|node| Some((self.address_of(node)?, node))).collect()
    }

    /// The subnet of a backend's address.
    pub(super) fn nodes_subnet(&self) -> Result<Option<String>, Failure> {
        for (ip, node) in self.selected().into_iter().take(8) {
            let Some(ServerId { uuid, .. }) = ProviderId::of(node).own() else { continue };
            let ports = ports::with(&self.cloud, "device_id", &[&uuid])?;
            let mut fixed = ports.into_iter().flat_map(|port| port.fixed_ips);
            if let Some(found) = fixed.find(|it| it.ip_address == ip) {
                return Ok(Some(found.subnet_id));
            }
        }
        Ok(None)
    }

    pub(super) fn member_subnet(&self, balancer: &LoadBalancer) -> Result<Option<String>, Failure> {
        if self.wanted.place.member_subnet.is_some() {
            return Ok(self.wanted.place.member_subnet.clone());
        }
        let found = if self.wanted.place.network.is_none() { self.nodes_subnet()? } else { None };
        Ok(found.or(balancer.vip_subnet_id.clone()))
    }

    /// Has the Service's pools follow the Nodes, and changes nothing else.
    pub(super) fn keep_members(&self, claim: &Claim) -> Step<()> {
        for listener in self.listeners(&claim.balancer)?.iter().filter(|it| claim.has(it)) {
            let Some(pool) = &listener.default_pool_id else { continue };
            let port = self.service.ports.iter().find(|port| listener.occupies(port));
            let is_http = self.monitor(&self.pool(pool)?)?.is_some_and(|it| it.1["type"] == "HTTP");
            let http_port = if is_http { self.service.health_check_node_port } else { None };
            self.sync_members(&claim.balancer, pool, port.map(|it| it.node_port), http_port)?;
        }
        self.extend_security_group()
    }

    /// Without a `node_port`, members keep the one that they have.
    pub(super) fn sync_members(
        &self,
        balancer: &LoadBalancer,
        pool: &str,
        node_port: Option<u16>,
        monitor_port: Option<u16>,
    ) -> Step<()> {
        let members_path = format!("{}/members", path("pools", pool));
        let present: Vec<Member> = cloud::list(self.cloud.octavia("GET", &members_path)?)?;
        let port = node_port.or(present.first().map(|it| it.protocol_port)).unwrap_or(0);
        let mut selected = self.selected();
        if port == 0 {
            selected.clear();
            let message = "a port without a node port has no members: allocate node ports";
            self.warn(Warning::new("NoNodePort", message));
        }
        let present: BTreeMap<_, _> = present.into_iter().map(|it| (it.key(), it)).collect();
        let wanted: Vec<_> = selected.keys().map(|ip| (*ip, port)).collect();
        let diff = Diff::new(present.keys(), &wanted, |key| {
            let Member { name, address, .. } = &present[key];
            let named = self.backends.iter().find(|node| node.name == *name);
            let node =
                named.or(self.backends.iter().find(|it| self.address_of(it) == Some(*address)));
            // A member whose Node has a new address or port is replaced, and does not leave.
            let leaving = node.filter(|node| !selected.values().any(|it| it.name == node.name));
            let held = leaving.filter(|node| !node.may_leave());
            held.inspect(|node| self.warn(Warning::note("unwanted", &node.name))).is_none()
        });
        let staying = || present.values().filter(|member| !diff.remove.contains(&&member.key()));
        let rechecked: Vec<&Member> =
            staying().filter(|it| it.monitor_port != monitor_port).collect();
        if diff.add.is_empty() && diff.remove.is_empty() && rechecked.is_empty() {
            return Ok(());
        }
        let subnet = if diff.add.is_empty() { None } else { self.member_subnet(balancer)? };
        let added = diff.add.iter().map(|&&(address, protocol_port)| Member {
            id: String::new(),
            name: selected[&address].name.clone(),
            address,
            protocol_port,
            monitor_port,
            subnet_id: subnet.clone(),
            admin_state_up: true,
            backup: false,
            weight: 1,
        });
        if !self.settings.changes_members_singly {
            let staying = staying().map(|member| Member { monitor_port, ..member.clone() });
            let members: Vec<Member> = staying.chain(added).collect();
            return self
                .change(balancer, "PUT", &members_path, json!({"members": members}))
                .map(drop);
        }
        for member in added {
            self.change(balancer, "POST", &members_path, json!({"member": member}))?;
        }
        for member in rechecked {
            let body = json!({"member": {"monitor_port": monitor_port}});
            self.change(balancer, "PUT", &path(&members_path, &member.id), body)?;
        }
        for key in diff.remove {
            self.change(balancer, "DELETE", &path(&members_path, &present[key].id), Value::Null)?;
        }
        Ok(())
    }
}
