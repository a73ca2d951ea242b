//! What one plugin has done to Nodes, what it may still do, and what is held. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use wasm_ccm_kube::node::Node;

use super::disruption::{Disruption, Scope};
use super::marks::{Marks, NodeId};

/// How long a Node that was hit counts against the share.
const HIT_COUNTS_FOR: Duration = Duration::from_secs(3600);

/// Each disruption that a plugin wants, with whether an operator's edit explains it.
pub type Wanted = BTreeMap<Disruption, bool>;

/// The percentages of the initialized Nodes that one plugin may hit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Share {
    pub no_execute: u8,
    pub other: u8,
}

/// Stored as JSON. Later versions may add fields.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    /// The fingerprint of the last edit that has reached every Node.
    pub settled: BTreeMap<Scope, String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// The last good versions whose code, or its signer, the grant has named. It is kept here because
    /// whoever edits plugins may be able to forge a status.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub trusted: Vec<String>,
    #[serde(skip_serializing_if = "Marks::is_empty")]
    hit: Marks,
    #[serde(skip_serializing_if = "Marks::is_empty")]
    held: Marks,
    #[serde(skip_serializing_if = "Marks::is_empty")]
    approved: Marks,
    /// Present while anything is held.
    #[serde(skip_serializing_if = "Option::is_none")]
    incident: Option<Incident>,
    /// A new leader counts every hit afresh, so no clock of another machine matters.
    #[serde(skip)]
    hit_at: BTreeMap<NodeId, Instant>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Incident {
    /// Random, so that an approval left in a repository fits no later hold.
    nonce: u32,
    share: Share,
}

#[derive(Debug, Default, PartialEq)]
pub struct Decision {
    pub held: BTreeSet<Disruption>,
    /// Allowed within the share. They may be made once the account is stored.
    pub counted: BTreeSet<Disruption>,
    pub has_new_hit: bool,
    pub changed_account: bool,
}

/// A held change, as operators see it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hold {
    /// What to approve: a hash of the changes, a dash, and the most Nodes that they may hit.
    pub id: String,
    pub changes: Vec<String>,
    pub nodes: usize,
}

impl Hold {
    /// An approval still fits when fewer Nodes are held than it was given for.
    pub fn is_approved_by(&self, id: &str) -> bool {
        let hash = self.id.split('-').next().unwrap_or_default();
        let most = id.trim().strip_prefix(hash).and_then(|rest| rest.strip_prefix('-'));
        most.and_then(|most| most.parse().ok()).is_some_and(|most: usize| self.nodes <= most)
    }
}

impl Share {
    pub fn of(self, disruption: &Disruption) -> u8 {
        if disruption.evicts() { self.no_execute } else { self.other }
    }
}

/// How many of `nodes` may be hit.
fn allowance(percent: u8, nodes: usize) -> usize {
    if percent == 0 { 0 } else { (nodes * usize::from(percent) / 100).max(1) }
}

impl Account {
    pub fn has_marks(&self) -> bool {
        !(self.hit.is_empty() && self.held.is_empty() && self.approved.is_empty())
    }

    /// `wanted` is all that the plugin wants for this Node in `scope`. `count_nodes` gives the size
    /// of the cluster.
    pub fn review(
        &mut self,
        node: &Node,
        scope: Scope,
        wanted: &Wanted,
        share: Share,
        count_nodes: impl FnOnce() -> usize,
    ) -> Decision {
        let id = NodeId::of(&node.name);
        let stands = |each: &Disruption| each.scope() != scope || wanted.contains_key(each);
        let mut changed_account = self.held.retain(id, stands)
            | self.approved.retain(id, stands)
            | self.hit.retain(id, |each| stands(each) || !each.is_absent_from(node));
        if self.held.is_empty() {
            self.incident = None;
        }

        let (mut counted, mut asked) = (BTreeSet::new(), BTreeSet::new());
        for (each, is_explained) in wanted {
            let takes_back = each.opposite().is_some_and(|hit| self.hit.has(id, &hit));
            // A change that was already held stays held through an edit.
            let is_free = *is_explained && !each.is_always_guarded() && !self.is_held(each);
            if takes_back || is_free || share.of(each) >= 100 || self.approved.has(id, each) {
                changed_account |= self.held.retain(id, |held| held != each);
            } else if self.hit.has(id, each) {
                counted.insert(each.clone());
            } else {
                asked.insert(each.clone());
            }
        }
        if asked.is_empty() {
            return Decision { counted, changed_account, ..Decision::default() };
        }
        // Once a change is held it needs an approval, even if the share has room again.
        if asked.iter().any(|each| self.is_held(each))
            || !self.fits(id, &asked, share, count_nodes())
        {
            changed_account |= self.held.add(id, asked.iter().cloned());
            self.incident.get_or_insert_with(|| Incident { nonce: fastrand::u32(..), share });
            return Decision { held: asked, counted, changed_account, has_new_hit: false };
        }
        self.hit.add(id, asked.iter().cloned());
        self.hit_at.insert(id, Instant::now());
        counted.extend(asked);
        Decision { counted, has_new_hit: true, changed_account: true, ..Decision::default() }
    }

    fn is_held(&self, disruption: &Disruption) -> bool {
        self.held.all().any(|held| held == disruption)
    }

    fn fits(&self, id: NodeId, asked: &BTreeSet<Disruption>, share: Share, nodes: usize) -> bool {
        let others = || self.hit.nodes().filter(|other| *other != id);
        let is_evicted = |other: &NodeId| self.hit.of(*other).any(Disruption::evicts);
        asked.iter().all(|each| match each.evicts() {
            true => {
                others().filter(is_evicted).count() < allowance(share.no_execute, nodes)
                    && others().count() < allowance(share.no_execute.max(share.other), nodes)
            }
            false => others().count() < allowance(share.other, nodes),
        })
    }

    pub fn hold(&self) -> Option<Hold> {
        if self.held.is_empty() {
            return None;
        }
        let incident = self.incident.as_ref()?;
        let changes: BTreeSet<&Disruption> = self.held.all().collect();
        let essence = serde_json::to_vec(&(incident.nonce, &changes)).ok()?;
        let hash = hex::encode(&digest(&SHA256, &essence).as_ref()[..4]);
        Some(Hold {
            id: format!("{hash}-{}", self.held.len()),
            changes: changes.iter().map(ToString::to_string).collect(),
            nodes: self.held.len(),
        })
    }

    pub fn held_on(&self, node: &str) -> impl Iterator<Item = &Disruption> {
        self.held.of(NodeId::of(node))
    }

    /// Lets exactly the held changes through, and starts the count afresh.
    pub fn approve(&mut self) {
        self.approved.merge(std::mem::take(&mut self.held));
        (self.hit, self.incident) = Default::default();
    }

    /// Has every held change reviewed anew if the operator has raised the share. Returns whether.
    pub fn follow_share(&mut self, share: Share) -> bool {
        let is_raised = |incident: &mut Incident| {
            share.no_execute > incident.share.no_execute || share.other > incident.share.other
        };
        let raised = self.incident.take_if(is_raised).is_some();
        if raised {
            self.held = Marks::default();
        }
        raised
    }

    /// Drops holds on deleted Nodes, and expired hits. A hit counts until an hour after the last
    /// hold, and a `NoExecute` taint for as long as its Node has it.
    pub fn expire(&mut self, nodes: &BTreeMap<NodeId, Arc<Node>>, now: Instant) {
        self.held.retain_nodes(|id, _| nodes.contains_key(&id));
        self.approved.retain_nodes(|id, _| nodes.contains_key(&id));
        let is_holding = !self.held.is_empty();
        if !is_holding {
            self.incident = None;
        }
        let hit_at = std::mem::take(&mut self.hit_at);
        self.hit.retain_nodes(|id, changes| {
            let at = if is_holding { now } else { hit_at.get(&id).copied().unwrap_or(now) };
            self.hit_at.insert(id, at);
            let evicts = |node: &Arc<Node>| {
                changes.iter().any(|each| each.evicts() && !each.is_absent_from(node))
            };
            now < at + HIT_COUNTS_FOR || nodes.get(&id).is_some_and(evicts)
        });
    }
}

#[cfg(test)]
mod tests;
