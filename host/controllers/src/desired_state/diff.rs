//! Compares a Node with what the plugins want, under the rules of ownership. No I/O.

use std::collections::BTreeMap;

use ipnet::IpNet;
use wasm_ccm_base::intern::Text;
use wasm_ccm_kube::node::managed::{Kind, Managed};
use wasm_ccm_kube::node::record::Record;
use wasm_ccm_kube::node::{Address, Node, Taint, keys};

use super::Note;
use super::resolve::{Desired, DesiredValue, Mode, Resolution};

/// The changes to one Node. The default changes nothing.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Update {
    /// Written before everything else.
    pub addresses: Option<Vec<Address>>,
    pub provider_id: Option<Text>,
    /// New values, and `None` for keys to remove. A taint's key is its [`Taint::identity`].
    pub keys: BTreeMap<(Kind, Text), Option<Text>>,
    pub pod_cidrs: Option<Vec<IpNet>>,
    /// Whether this removes the `uninitialized` taint.
    pub initializes: bool,
}

impl Update {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The Node's whole list of taints afterwards, if it changes.
    pub fn taints(&self, node: &Node) -> Option<Vec<Taint>> {
        let changes: Vec<_> =
            self.keys.iter().filter(|((kind, _), _)| *kind == Kind::Taint).collect();
        if changes.is_empty() && !self.initializes {
            return None;
        }
        let goes = |taint: &Taint| {
            (self.initializes && taint.key == keys::UNINITIALIZED_TAINT)
                || self.keys.contains_key(&(Kind::Taint, taint.identity()))
        };
        let added = changes
            .into_iter()
            .filter_map(|((_, identity), value)| Taint::from_identity(identity, value.as_ref()?));
        Some(node.taints.iter().filter(|taint| !goes(taint)).cloned().chain(added).collect())
    }
}

/// What to write, and what prevents a write. A new Node gets nothing until all its data is there.
pub fn diff(node: &Node, resolution: &Resolution) -> (Update, Vec<Note>) {
    if resolution.pending || !(resolution.is_complete || node.is_initialized()) {
        return Default::default();
    }
    let desired = &resolution.desired;
    let mut diff = Diff {
        node,
        desired,
        before: &resolution.record,
        after: Managed::default(),
        update: Update::default(),
        notes: Vec::new(),
    };
    diff.update.initializes = !node.is_initialized();
    diff.addresses();
    if node.provider_id.is_none() {
        diff.update.provider_id = desired.provider_id.clone();
    }
    if node.is_initialized() && diff.update.provider_id.is_some() {
        let message = "it joined without the uninitialized taint, so pods could start before its \
                       labels were there: start its kubelet with --cloud-provider=external";
        diff.notes.push(Note { reason: "JoinedUntainted", message: message.to_owned() });
    }
    for ((kind, key), wanted) in &desired.keys {
        if *kind == Kind::Label && keys::is_topology(key) {
            diff.topology(key, wanted);
        } else {
            diff.owned(*kind, key, wanted);
        }
    }
    diff.remove_unwanted();
    if resolution.claim.as_ref().is_some_and(|claim| !claim.partial) {
        diff.set(Kind::Annotation, &keys::REPAIR_TOPOLOGY.into(), None);
    }
    diff.finish()
}

struct Diff<'a> {
    node: &'a Node,
    desired: &'a Desired,
    before: &'a Record,
    after: Managed,
    update: Update,
    notes: Vec<Note>,
}

impl Diff<'_> {
    fn set(&mut self, kind: Kind, key: &Text, value: Option<&Text>) {
        if self.node.value(kind, key) != value {
            self.update.keys.insert((kind, key.clone()), value.cloned());
        }
    }

    /// Addresses and topology have no recorded owner, so the install that came first keeps them.
    fn yields(&mut self, what: &str) -> bool {
        let first =
            if self.node.is_initialized() { self.before.first_install.as_ref() } else { None };
        if let Some(first) = first {
            let message = format!(
                "{what} stays as the install {first} has it; if that install is gone, remove the \
                 annotation {} from the Node",
                keys::MANAGED
            );
            self.notes.push(Note { reason: "KeyConflict", message });
        }
        first.is_some()
    }

    fn addresses(&mut self) {
        let wanted = self.desired.addresses.as_ref().filter(|list| ***list != *self.node.addresses);
        if wanted.is_some() && !self.yields("the list of addresses") {
            self.update.addresses = wanted.cloned();
        }
    }

    fn topology(&mut self, key: &Text, wanted: &DesiredValue) {
        let differs = self.node.labels.get(key).is_some_and(|value| *value != wanted.value);
        if differs && self.yields(&format!("the label {key}")) {
            return;
        }
        if wanted.mode != Mode::Topology {
            self.after.record(&wanted.plugin, Kind::Label, key);
        }
        let pinned = [keys::ZONE, keys::REGION].into_iter().find(|pair| pair.contains(&&**key));
        let pinned = if self.desired.follow_topology { None } else { pinned };
        // An existing GA or beta label supplies the value of the other, so that the two never
        // disagree.
        let existing = pinned.and_then(|pair| {
            [&**key, pair[0], pair[1]]
                .into_iter()
                .find_map(|key| self.node.labels.get(key).filter(|value| !value.is_empty()))
        });
        self.set(Kind::Label, key, Some(existing.unwrap_or(&wanted.value)));
        if let Some(existing) = existing
            .filter(|value| **value != wanted.value && pinned.is_some_and(|pair| *key == pair[0]))
        {
            let message = format!(
                "{} gives {key}={}, but it stays {existing} because volumes may be bound to it; set \
                 nodes.updateTopology in the host config to let all follow, or run: wasm-ccm repair {}",
                wanted.plugin, wanted.value, self.node.name
            );
            self.notes.push(Note { reason: "TopologyKept", message });
        }
    }

    fn owned(&mut self, kind: Kind, key: &Text, wanted: &DesiredValue) {
        let present = self.node.value(kind, key);
        let lapsed = wanted.mode == Mode::AtJoin && self.node.is_initialized();
        if present.is_some_and(|value| *value != wanted.value)
            && self.before.owner(kind, key).is_none()
        {
            let message = format!(
                "{} wants another value for the {kind} {key}, which someone else has set; remove \
                 it from the Node to hand it over",
                wanted.plugin
            );
            self.notes.push(Note { reason: "KeyConflict", message });
            return;
        }
        if present.is_some() && self.before.is_of_another_install(kind, key) {
            return;
        }
        if !lapsed {
            self.set(kind, key, Some(&wanted.value));
        }
        if !lapsed || present.is_some() {
            self.after.record(&wanted.plugin, kind, key);
        }
    }

    fn remove_unwanted(&mut self) {
        for (_, kind, key) in self.before.managed.entries() {
            if !self.desired.keys.contains_key(&(kind, key.clone())) && !keys::is_topology(key) {
                self.set(kind, key, None);
            }
        }
    }

    fn finish(mut self) -> (Update, Vec<Note>) {
        for (plugin, instance) in &self.desired.instances {
            self.after.plugins.entry(plugin.clone()).or_default().instance = Some(instance.clone());
        }
        for policy in &self.desired.fact_sources {
            self.after.plugins.entry(policy.clone()).or_default().facts = true;
        }
        for (kind, key, value) in self.before.keys_for(&self.after) {
            self.set(kind, &key, value.as_ref());
        }
        (self.update, self.notes)
    }
}
