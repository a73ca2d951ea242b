//! Disruptions by Node, in a form that fits an annotation even for the largest cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use wasm_ccm_kube::ledger::ShortHash;

use super::Disruption;

/// Of a Node's name.
pub type NodeId = ShortHash;

/// No Node has an empty set.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<Group>", into = "Vec<Group>")]
pub struct Marks(BTreeMap<NodeId, BTreeSet<Disruption>>);

/// The Nodes that have the same disruptions.
#[derive(Serialize, Deserialize)]
struct Group {
    changes: BTreeSet<Disruption>,
    nodes: String,
}

impl Marks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many Nodes have any.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.0.keys().copied()
    }

    pub fn of(&self, node: NodeId) -> impl Iterator<Item = &Disruption> {
        self.0.get(&node).into_iter().flatten()
    }

    pub fn all(&self) -> impl Iterator<Item = &Disruption> {
        self.0.values().flatten()
    }

    pub fn has(&self, node: NodeId, disruption: &Disruption) -> bool {
        self.0.get(&node).is_some_and(|marks| marks.contains(disruption))
    }

    /// Returns whether any was new.
    pub fn add(&mut self, node: NodeId, disruptions: impl IntoIterator<Item = Disruption>) -> bool {
        let insert = |added, each| self.0.entry(node).or_default().insert(each) || added;
        disruptions.into_iter().fold(false, insert)
    }

    /// Returns whether any went.
    pub fn retain(&mut self, node: NodeId, keep: impl FnMut(&Disruption) -> bool) -> bool {
        let Some(marks) = self.0.get_mut(&node) else { return false };
        let before = marks.len();
        marks.retain(keep);
        let changed = marks.len() < before;
        if marks.is_empty() {
            self.0.remove(&node);
        }
        changed
    }

    pub fn retain_nodes(&mut self, mut keep: impl FnMut(NodeId, &BTreeSet<Disruption>) -> bool) {
        self.0.retain(|node, marks| keep(*node, marks));
    }

    pub fn merge(&mut self, other: Self) {
        for (node, marks) in other.0 {
            self.add(node, marks);
        }
    }
}

impl From<Marks> for Vec<Group> {
    fn from(marks: Marks) -> Self {
        let mut groups = BTreeMap::<_, Vec<NodeId>>::new();
        for (node, changes) in marks.0 {
            groups.entry(changes).or_default().push(node);
        }
        let group = |(changes, ids): (_, Vec<_>)| Group { changes, nodes: NodeId::encode(ids) };
        groups.into_iter().map(group).collect()
    }
}

impl From<Vec<Group>> for Marks {
    fn from(groups: Vec<Group>) -> Self {
        let mut marks = Self::default();
        for Group { changes, nodes } in groups {
            for id in NodeId::decode(&nodes) {
                marks.add(id, changes.iter().cloned());
            }
        }
        marks
    }
}
