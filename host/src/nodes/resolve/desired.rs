//! What the plugins together want of a Node.

use std::collections::BTreeMap;

use crate::config::grant::Grant;
use crate::intern::{Text, TextMap};
use crate::node::managed::{Kind, Managed, Owned};
use crate::node::{Address, Node, Taint, keys};
use crate::nodes::outcome::Author;

#[derive(Debug, Default)]
pub struct Desired {
    pub provider_id: Option<Text>,
    /// `None` leaves them as they are.
    pub addresses: Option<Vec<Address>>,
    /// A taint's key here is its [`Taint::identity`].
    pub keys: BTreeMap<(Kind, Text), Wish>,
    /// The instance ID to record, by provider.
    pub instances: BTreeMap<Text, Text>,
    /// Whether an existing zone or region may change.
    pub follow_topology: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Wish {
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
    /// A taint that is not restored once the node is open.
    AtJoin,
    /// The present value, kept for a plugin that cannot answer.
    Held,
}

impl Desired {
    /// Returns the wish that this one replaces.
    pub fn want(
        &mut self,
        kind: Kind,
        key: Text,
        plugin: &Text,
        value: &Text,
        mode: Mode,
    ) -> Option<Wish> {
        self.keys.insert((kind, key), Wish { plugin: plugin.clone(), value: value.clone(), mode })
    }

    pub(super) fn hold(&mut self, node: &Node, plugin: &Text, owned: &Owned, reach: &Grant) {
        for kind in Kind::ALL {
            for key in owned.keys(kind) {
                let overridden = keys::is_topology(key) && !reach.overrides.is_empty();
                let allowed =
                    overridden || Author { name: plugin, grant: reach }.may_touch(kind, key);
                if let Some(value) = node.value(kind, key).filter(|_| allowed) {
                    self.want(kind, key.clone(), plugin, value, Mode::Held);
                }
            }
        }
        if let Some(instance) = &owned.instance {
            self.instances.insert(plugin.clone(), instance.clone());
        }
    }

    pub(super) fn view(&self, node: &Node, managed: &Managed) -> Node {
        let foreign = |kind, key: &str| managed.owner(kind, key).is_none() && key != keys::MANAGED;
        let wishes = |kind| {
            self.keys
                .iter()
                .filter(move |((of, _), _)| *of == kind)
                .map(|((_, key), wish)| (key, wish))
        };
        // What someone else has set comes last, since it is what will stay.
        let map = |kind, present: &TextMap| {
            let wanted = wishes(kind).map(|(key, wish)| (key, &wish.value));
            wanted.chain(present.iter().filter(|(key, _)| foreign(kind, key))).collect()
        };
        let mut taints: Vec<Taint> = node
            .taints
            .iter()
            .filter(|taint| foreign(Kind::Taint, &taint.identity()))
            .cloned()
            .collect();
        for (identity, wish) in wishes(Kind::Taint) {
            let present = node.value(Kind::Taint, identity).is_some();
            let lapsed = wish.mode == Mode::AtJoin && node.is_initialized();
            let shown = if present { !foreign(Kind::Taint, identity) } else { !lapsed };
            if shown {
                taints.extend(Taint::from_identity(identity, &wish.value));
            }
        }
        Node {
            resource_version: Box::default(),
            labels: map(Kind::Label, &node.labels),
            annotations: map(Kind::Annotation, &node.annotations),
            provider_id: node.provider_id.clone().or_else(|| self.provider_id.clone()),
            addresses: self.addresses.as_deref().unwrap_or(&node.addresses).into(),
            taints: taints.into(),
            network_unavailable: None,
            ..node.clone()
        }
    }
}
