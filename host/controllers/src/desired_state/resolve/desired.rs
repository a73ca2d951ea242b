//! What the plugins together want of a Node.

use std::collections::{BTreeMap, BTreeSet};

use wasm_ccm_base::intern::{Text, TextMap};
use wasm_ccm_kube::node::managed::{Kind, Owned};
use wasm_ccm_kube::node::{Address, Node, Taint};

#[derive(Debug, Default)]
pub struct Desired {
    pub provider_id: Option<Text>,
    /// `None` leaves them as they are.
    pub addresses: Option<Vec<Address>>,
    /// The plugin that the InternalIPs come from.
    pub addresses_by: Text,
    /// The policy that dropped each label of an earlier plugin.
    pub dropped: BTreeMap<Text, Text>,
    /// A taint's key here is its [`Taint::identity`].
    pub keys: BTreeMap<(Kind, Text), DesiredValue>,
    /// The instance ID to record, by provider.
    pub instances: BTreeMap<Text, Text>,
    /// The policies to record as giving facts.
    pub fact_sources: BTreeSet<Text>,
    /// Whether an existing zone or region may change.
    pub follow_topology: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DesiredValue {
    pub plugin: Text,
    pub value: Text,
    pub mode: Mode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// A provider's zone, region or type. Never removed, so it needs no record of ownership.
    Topology,
    /// Any other key of a provider. Policies are expected to replace these.
    Provided,
    Always,
    /// A taint that is set at initialization, and not restored later.
    AtJoin,
    /// The present value, kept for a plugin that cannot answer or must wait.
    Held,
}

impl Desired {
    /// Returns the desired value that this one replaces.
    pub fn want(
        &mut self,
        kind: Kind,
        key: Text,
        plugin: &Text,
        value: &Text,
        mode: Mode,
    ) -> Option<DesiredValue> {
        self.keys.insert(
            (kind, key),
            DesiredValue { plugin: plugin.clone(), value: value.clone(), mode },
        )
    }

    pub(super) fn hold(&mut self, node: &Node, plugin: &Text, owned: &Owned) {
        for (kind, key) in owned.all() {
            if let Some(value) = node.value(kind, key) {
                self.want(kind, key.clone(), plugin, value, Mode::Held);
            }
        }
        if let Some(instance) = &owned.instance {
            self.instances.insert(plugin.clone(), instance.clone());
        }
        if owned.facts {
            self.fact_sources.insert(plugin.clone());
        }
    }

    /// `foreign` is the Node with only the keys that others have set.
    pub(super) fn view(&self, node: &Node, foreign: &Node) -> Node {
        let wishes = |kind| {
            self.keys
                .iter()
                .filter(move |((of, _), _)| *of == kind)
                .map(|((_, key), wanted)| (key, wanted))
        };
        // Keys set by others are applied last, since the host never overwrites them.
        let map = |kind, present: &TextMap| {
            wishes(kind).map(|(key, wanted)| (key, &wanted.value)).chain(present.iter()).collect()
        };
        let mut taints = foreign.taints.to_vec();
        for (identity, wanted) in wishes(Kind::Taint) {
            let lapsed = wanted.mode == Mode::AtJoin
                && node.is_initialized()
                && node.value(Kind::Taint, identity).is_none();
            if !lapsed && foreign.value(Kind::Taint, identity).is_none() {
                taints.extend(Taint::from_identity(identity, &wanted.value));
            }
        }
        Node {
            labels: map(Kind::Label, &foreign.labels),
            annotations: map(Kind::Annotation, &foreign.annotations),
            provider_id: node.provider_id.clone().or_else(|| self.provider_id.clone()),
            addresses: self.addresses.as_deref().unwrap_or(&node.addresses).into(),
            taints: taints.into(),
            ..foreign.clone()
        }
    }

    /// A label of [`Self::view`].
    pub(super) fn label<'a>(&'a self, foreign: &'a Node, key: &str) -> Option<&'a str> {
        let wished = || self.keys.get(&(Kind::Label, key.into())).map(|wanted| &*wanted.value);
        foreign.label(key).or_else(wished)
    }
}
