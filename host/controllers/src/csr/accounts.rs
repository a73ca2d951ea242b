//! Which names and addresses belong to which Node. No I/O.

use std::collections::HashMap;

use ipnet::IpNet;
use wasm_ccm_kube::node::Node;
use wasm_ccm_plugins::checked::machine::Machine;

use super::index::Index;
use super::request::Name;

/// The names and addresses of one Node.
#[derive(Debug, Clone, PartialEq)]
pub struct Account {
    pub node: String,
    pub deleting: bool,
    /// Whether a provider confirms them. If not, they approve nothing, but can still conflict with
    /// another Node's.
    pub vouched: bool,
    names: Vec<Name>,
    prefixes: Vec<IpNet>,
}

impl Account {
    /// `machine` is the providers' answer, before any policy has added to it. `looked_up` says whether
    /// they have answered or failed at all.
    pub fn new(node: &Node, machine: Option<&Machine>, looked_up: bool) -> Self {
        // The Node's name is proven by the credential that made the request.
        let mut names = vec![Name::dns(&node.name)];
        if let Some(machine) = machine {
            let verified = machine.all_addresses().filter(|entry| entry.verified);
            names.extend(verified.map(|entry| Name::from_address(&entry.address.value)));
        } else if node.ready || !looked_up {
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

    pub fn has(&self, name: &Name) -> bool {
        self.names.contains(name)
            || matches!(name, Name::Ip(ip) if self.prefixes.iter().any(|it| it.contains(ip)))
    }
}

/// The account of every Node, indexed so that no decision has to read them all.
#[derive(Default)]
pub struct Accounts {
    by_node: HashMap<String, Account>,
    by_name: Index<Name>,
    by_prefix: Index<IpNet>,
}

impl Accounts {
    pub fn get(&self, node: &str) -> Option<&Account> {
        self.by_node.get(node)
    }

    /// Returns whether that changed anything.
    pub fn set(&mut self, node: &str, account: Option<Account>) -> bool {
        if self.get(node) == account.as_ref() {
            return false;
        }
        if let Some(old) = self.by_node.remove(node) {
            old.names.iter().for_each(|name| self.by_name.remove(name, node));
            old.prefixes.iter().for_each(|prefix| self.by_prefix.remove(&prefix.trunc(), node));
        }
        if let Some(new) = account {
            new.names.iter().for_each(|name| self.by_name.insert(name.clone(), node));
            new.prefixes.iter().for_each(|prefix| self.by_prefix.insert(prefix.trunc(), node));
            self.by_node.insert(node.to_owned(), new);
        }
        true
    }

    /// A Node other than `node` that has this name.
    pub fn other_owner(&self, name: &Name, node: &str) -> Option<&str> {
        let host = match name {
            Name::Ip(ip) => Some(IpNet::from(*ip)),
            Name::Dns(_) => None,
        };
        let prefixes = std::iter::successors(host, IpNet::supernet);
        let by_prefix = prefixes.flat_map(|prefix| self.by_prefix.get(&prefix));
        self.by_name.get(name).chain(by_prefix).map(String::as_str).find(|other| *other != node)
    }
}
