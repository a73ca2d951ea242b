//! A new version that serves only some Nodes, and the check that stops it.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::set::Entry;
use crate::intern::Text;
use crate::leader::Leader;
use crate::node::Node;
use crate::node::managed::Kind;
use crate::nodes::answers::Answers;
use crate::nodes::diff::Update;
use crate::nodes::resolve::Resolution;
use crate::nodes::shadow::{self, Options, Shadowed};
use crate::selector::Selector;

/// Looked into at one time.
const MOST_SUSPECTS: usize = 8;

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

    /// Takes note of how it did on one of its Nodes. Returns whether the update must not be written.
    pub fn notice(&self, node: &Node, resolution: &Resolution, update: &Update) -> bool {
        let escapes = self.escapes(node, resolution, update);
        if escapes || self.failure(node, resolution).is_some() {
            self.suspects.lock().insert(node.name.clone());
        }
        escapes
    }

    /// Such a Node would pass back and forth between the two versions.
    fn escapes(&self, node: &Node, resolution: &Resolution, update: &Update) -> bool {
        let label = |key: &str| {
            let key = Text::from(key);
            match update.keys.get(&(Kind::Label, key.clone())) {
                Some(value) if resolution.author(Kind::Label, &key) == Some(&self.entry.name) => {
                    value.as_deref()
                }
                _ => node.label(&key),
            }
        };
        !self.selector.matches(label)
    }

    fn failure(&self, node: &Node, resolution: &Resolution) -> Option<String> {
        let failed = resolution.failures.iter().find(|(name, _)| *name == self.entry.name);
        let misdescribes = self.entry.is_provider()
            && (resolution.contradicted || (node.ready && resolution.claim.is_none()));
        let why = || resolution.notes.first().map_or("no provider claims it", |note| &note.message);
        failed
            .map(|(_, failure)| failure.message.clone())
            .or_else(|| misdescribes.then(|| why().to_owned()))
    }

    /// Asks both versions again about the Nodes on which it seemed to fail. Returns why it must
    /// stop, if it fails again where the last good version does not.
    pub async fn check(&self, leader: &Leader) -> Option<String> {
        let suspects = std::mem::take(&mut *self.suspects.lock());
        let nodes = suspects.iter().filter_map(|name| leader.nodes.get(name));
        let nodes: Vec<_> = nodes.filter(|node| self.selects(node)).take(MOST_SUSPECTS).collect();
        let plugins = leader.plugins.borrow().clone();
        let stable = plugins.get(&self.entry.name).filter(|_| !nodes.is_empty())?;
        let ask = async |entry: Entry| {
            let unasked = nodes.iter().map(|node| (node.clone(), Answers::default())).collect();
            shadow::collect(unasked, &plugins.with(entry), &Options::default()).await
        };
        // The canary has to fail both before and after this, which no outage explains.
        let was = ask(Entry { canary: None, ..stable.clone() }).await;
        let is = ask(self.entry.clone()).await;
        is.into_iter().find_map(|(name, Shadowed { node, resolution, update, notes })| {
            if self.escapes(&node, &resolution, &update) {
                return Some(format!(
                    "it changes a label of the node {name} that its canary selector reads; select \
                     by a label that it leaves alone"
                ));
            }
            let failure = self.failure(&node, &Resolution { notes, ..resolution })?;
            let failed_before = self.failure(&node, &was.get(&name)?.resolution).is_some();
            (!failed_before).then(|| format!("it fails on the node {name}: {failure}"))
        })
    }
}
