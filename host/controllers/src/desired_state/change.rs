//! An update as people see it.

use std::fmt;

use serde::{Deserialize, Serialize};
use wasm_ccm_base::intern::Text;
use wasm_ccm_kube::node::managed::Kind;
use wasm_ccm_kube::node::{Address, Node, keys};

use super::diff::Update;
use super::resolve::Resolution;

/// An addition has no `before`, and a removal no `after`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Change {
    /// `label`, `annotation`, `taint` or `field`.
    pub kind: String,
    pub key: String,
    pub before: Option<String>,
    pub after: Option<String>,
    /// The plugin that wants it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plugin: Option<Text>,
}

/// Without the host's own record.
pub fn changes(node: &Node, resolution: &Resolution, update: &Update) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut add = |kind: &dyn fmt::Display, key: &str, before, after, plugin: Option<&Text>| {
        let (kind, key, plugin) = (kind.to_string(), key.to_owned(), plugin.cloned());
        changes.push(Change { kind, key, before, after, plugin });
    };
    if let Some(id) = &update.provider_id {
        let claim = resolution.claim.as_ref();
        let plugin =
            claim.map(|claim| claim.lifecycle_provider.as_ref().unwrap_or(&claim.describer));
        add(&"field", "providerID", None, Some(id.to_string()), plugin);
    }
    if let Some(addresses) = &update.addresses {
        let (before, after) = (list::<Address>(&node.addresses), list(addresses));
        add(&"field", "addresses", before, after, Some(&resolution.desired.addresses_by));
    }
    if let Some(ranges) = &update.pod_cidrs {
        add(&"field", "podCIDRs", None, list(ranges), None);
    }
    let text = |value: Option<&Text>| value.map(Text::to_string);
    for ((kind, key), value) in update.keys.iter().filter(|((_, key), _)| !keys::is_record(key)) {
        let before = text(node.value(*kind, key));
        add(kind, key, before, text(value.as_ref()), resolution.author(*kind, key));
    }
    for taint in
        node.taints.iter().filter(|it| update.initializes && it.key == keys::UNINITIALIZED_TAINT)
    {
        add(&Kind::Taint, &taint.identity(), text(Some(&taint.value)), None, None);
    }
    changes
}

fn list<T: ToString>(items: &[T]) -> Option<String> {
    let items: Vec<_> = items.iter().map(T::to_string).collect();
    (!items.is_empty()).then(|| items.join(", "))
}

impl Change {
    /// Such as `label team`, or a field's name.
    pub fn name(&self) -> String {
        if self.kind == "field" { self.key.clone() } else { format!("{} {}", self.kind, self.key) }
    }
}
