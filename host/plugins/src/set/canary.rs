//! A new version that serves only some Nodes.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use wasm_ccm_base::intern::Text;
use wasm_ccm_base::selector::Selector;
use wasm_ccm_kube::node::Node;

use super::Entry;

/// Describes and labels the Nodes of its selector. Their lifecycle, routes and balancers stay with
/// the last good version.
pub struct Canary {
    pub selector: Selector,
    pub entry: Entry,
    /// Nodes on which it seemed to fail.
    suspects: Mutex<BTreeSet<Text>>,
}

impl Canary {
    pub fn new(selector: Selector, entry: Entry) -> Self {
        Self { selector, entry, suspects: Mutex::default() }
    }

    /// The entry that has this canary beside `stable`. Without one, other Nodes get nothing.
    pub fn beside(self: &Arc<Self>, stable: Option<Entry>) -> Entry {
        let nothing =
            || Entry { roles: BTreeSet::new(), running: None, version: None, ..self.entry.clone() };
        Entry { canary: Some(self.clone()), ..stable.unwrap_or_else(nothing) }
    }

    pub fn selects(&self, node: &Node) -> bool {
        self.selector.matches(|key| node.label(key))
    }

    /// Remembers a Node on which it seemed to fail.
    pub fn suspect(&self, node: &Node) {
        self.suspects.lock().insert(node.name.clone());
    }

    pub fn take_suspects(&self) -> BTreeSet<Text> {
        std::mem::take(&mut *self.suspects.lock())
    }
}
