//! Whether a node may have a certificate for the names that it asks for. No I/O.

use std::net::IpAddr;

use ipnet::IpNet;

use super::CsrConfig;
use super::request::{Name, Request};
use crate::node::Node;
use crate::nodes::machine::Machine;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decision {
    Approve,
    /// Nothing that the host can learn would change this.
    Deny(String),
    Wait(Wait),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Wait {
    #[error("its Node does not exist, or is being deleted")]
    NoNode,
    #[error("no provider has found this node's machine")]
    NoMachine,
    #[error("the provider does not confirm that {0} is this node's")]
    Unconfirmed(Name),
    #[error("{name} also belongs to the Node {other}")]
    Contested { name: Name, other: String },
}

/// The names and addresses of one Node.
#[derive(Debug, Clone)]
pub struct Account {
    node: String,
    deleting: bool,
    /// False: all of it is the Node's own word, which proves nothing but can cast doubt on others.
    vouched: bool,
    names: Vec<Name>,
    prefixes: Vec<IpNet>,
}

impl Account {
    /// `machine` is the providers' answer, before any policy has added to it. `heard` says whether
    /// they have answered or failed at all.
    pub fn new(node: &Node, machine: Option<&Machine>, heard: bool) -> Self {
        // The Node's name is proven by the credential that made the request.
        let mut names = vec![Name::dns(&node.name)];
        if let Some(machine) = machine {
            let verified = machine.all_addresses().filter(|entry| entry.verified);
            names.extend(verified.map(|entry| Name::from_address(&entry.address.value)));
        } else if node.ready || !heard {
            // A Node that is down and not found has probably passed its addresses on.
            names.extend(node.addresses.iter().map(|it| Name::from_address(&it.value)));
            names.extend(node.provided_ips().into_iter().flatten().map(Name::Ip));
        }
        Self {
            node: node.name.to_string(),
            deleting: node.deleting,
            vouched: machine.is_some(),
            names,
            prefixes: machine.map(|machine| machine.owned_prefixes.to_vec()).unwrap_or_default(),
        }
    }

    fn has(&self, name: &Name) -> bool {
        self.names.contains(name)
            || matches!(name, Name::Ip(ip) if self.prefixes.iter().any(|it| it.contains(ip)))
    }
}

pub struct Limits<'a> {
    pub config: &'a CsrConfig,
    pub service_cidrs: &'a [IpNet],
}

/// `everyone` is asked for only when nothing else stands in the way, since it is costly.
pub fn decide<'a>(
    request: &Request,
    own: Option<&Account>,
    everyone: impl FnOnce() -> &'a [Account],
    limits: &Limits<'_>,
) -> Decision {
    let names = match &request.names {
        Ok(names) => names,
        Err(problem) => return Decision::Deny(problem.clone()),
    };
    for name in names {
        if let Some(why) = never_a_nodes(name, limits.service_cidrs) {
            return Decision::Deny(format!("{name} {why}"));
        }
    }
    let own = match own.filter(|own| !own.deleting) {
        None => return Decision::Wait(Wait::NoNode),
        // It may be another approver's node, so the operator's limits do not deny it either.
        Some(own) if !own.vouched => return Decision::Wait(Wait::NoMachine),
        Some(own) => own,
    };
    for name in names {
        if let Some(field) = limits.config.excludes(&request.node, name) {
            return Decision::Deny(format!("{name} is outside {field} of the host config"));
        }
    }
    if let Some(name) = names.iter().find(|name| !own.has(name)) {
        return Decision::Wait(Wait::Unconfirmed(name.clone()));
    }
    // A kubelet chooses its own provider ID, and so can pose as the machine of another Node.
    for other in everyone().iter().filter(|other| other.node != own.node) {
        if let Some(name) = names.iter().find(|name| other.has(name)) {
            return Decision::Wait(Wait::Contested {
                name: name.clone(),
                other: other.node.clone(),
            });
        }
    }
    Decision::Approve
}

/// Pods trust this signer's authority for the API server too, so nothing by which they reach it is signed.
fn never_a_nodes(name: &Name, service_cidrs: &[IpNet]) -> Option<&'static str> {
    match name {
        Name::Dns(name) => {
            let fits = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
            let is_label = |label: &str| !label.is_empty() && label.chars().all(fits);
            if name.len() > 253 || !name.split('.').all(is_label) || name.parse::<IpAddr>().is_ok()
            {
                Some("is not one DNS name")
            } else if matches!(name.split('.').next(), Some("kubernetes" | "localhost"))
                || matches!(name.splitn(3, '.').nth(2), Some("svc" | "svc.cluster.local"))
            {
                Some("is reserved for the cluster's own services")
            } else {
                None
            }
        }
        Name::Ip(ip) if ip.is_loopback() || ip.is_unspecified() || ip.is_multicast() => {
            Some("is not the address of one machine")
        }
        Name::Ip(ip) => {
            service_cidrs.iter().any(|it| it.contains(ip)).then_some("lies in the Service range")
        }
    }
}

#[cfg(test)]
mod tests;
