//! Decides what a Node should look like, from what the plugins have answered. No I/O.

mod desired;
mod policies;
mod providers;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use self::desired::{Desired, Mode, Wish};
use super::Note;
use super::machine::{Machine, Verdict};
use super::outcome::Outcome;
use crate::intern::Text;
use crate::node::Node;
use crate::node::managed::Managed;
use crate::plugins::set::{Entry, PluginSet};
use crate::sandbox::contract::Failure;

/// Answers for plugins without waiting for them.
pub trait Oracle {
    fn lookup(&mut self, provider: &Entry, alone: bool) -> Reply<Verdict>;

    fn evaluate(
        &mut self,
        policy: &Entry,
        view: Node,
        machine: &Arc<Machine>,
    ) -> Reply<Arc<Outcome>>;
}

#[derive(Clone)]
pub enum Reply<T> {
    Ready(T),
    /// The latest call failed; this is what the one before it said.
    Stale(T, Failure),
    Failed(Failure),
    /// The answer is on its way.
    Pending,
    /// The answer is on its way, but others have waited long enough.
    Late,
}

/// The providers that know a Node's machine.
#[derive(Debug, Clone, PartialEq)]
pub struct Claim {
    pub describer: Text,
    /// The provider of its ID and lifecycle, if that is another one.
    pub judge: Option<Text>,
    /// Whether this open Node lacks its judge's facts for now. Policies are then not asked, since
    /// they would drop whatever they derive from those.
    pub partial: bool,
    /// What they say together, before any policy.
    pub machine: Arc<Machine>,
}

#[derive(Debug, Default)]
pub struct Resolution {
    pub claim: Option<Claim>,
    /// True if every provider has passed the Node on without a search that may yet find it.
    pub unclaimed: bool,
    /// An answer is on its way: the rest is incomplete, and nothing may be written.
    pub pending: bool,
    /// Whether everything that a new node waits for is there.
    pub whole: bool,
    pub desired: Desired,
    pub notes: Vec<Note>,
    /// The plugins that failed for this Node.
    pub failures: Vec<(Text, Failure)>,
    /// Deleted plugins whose keys the Node still has.
    pub orphans: Vec<Text>,
}

/// `forgotten` names the deleted plugins whose grace period is over.
pub fn resolve(
    node: &Node,
    plugins: &PluginSet,
    forgotten: &BTreeSet<Text>,
    oracle: &mut impl Oracle,
) -> Resolution {
    let result = Resolution { whole: true, ..Resolution::default() };
    let mut pass = Pass { node, managed: node.managed(), plugins, result };
    pass.result.desired.follow_topology = plugins.config.nodes.update_topology;
    if let Err(Pending) = pass.run(forgotten, oracle) {
        pass.result.pending = true;
        pass.result.whole = false;
    }
    pass.result
}

/// Ends a pass early.
struct Pending;

struct Pass<'a> {
    node: &'a Node,
    managed: Managed,
    plugins: &'a PluginSet,
    result: Resolution,
}

impl Pass<'_> {
    fn run(&mut self, forgotten: &BTreeSet<Text>, oracle: &mut impl Oracle) -> Result<(), Pending> {
        self.result.claim = self.ask_providers(oracle)?;
        let owners: Vec<Text> = self.managed.plugins.keys().cloned().collect();
        for owner in &owners {
            let deleted = self.plugins.get(owner).is_none();
            if deleted && !forgotten.contains(owner) {
                self.result.orphans.push(owner.clone());
                self.hold(owner);
            } else if !deleted && self.result.claim.is_none() {
                self.hold(owner);
            }
        }
        match self.result.claim.clone() {
            Some(claim) => self.ask_policies(claim, oracle),
            None => {
                self.result.whole = false;
                Ok(())
            }
        }
    }

    fn note(&mut self, reason: &'static str, message: String) {
        self.result.notes.push(Note { reason, message });
    }

    /// Keeps a new node closed.
    fn wait(&mut self, reason: &'static str, message: String) {
        self.result.whole = false;
        self.note(reason, message);
    }

    fn warnings(&mut self, plugin: &Text, warnings: &[Text]) {
        for warning in warnings {
            self.note("PluginWarning", format!("{plugin}: {warning}"));
        }
    }

    /// Leaves the plugin's keys as they are, since it cannot say what it wants.
    fn hold(&mut self, plugin: &Text) {
        if let Some(owned) = self.managed.plugins.get(plugin) {
            self.result.desired.hold(self.node, plugin, owned, &self.plugins.reach(plugin));
        }
    }

    /// The Node as the plugins so far would leave it, without the keys of the others.
    fn view(&self) -> Node {
        self.result.desired.view(self.node, &self.managed)
    }
}
