//! What would be different for Nodes that join later, found by having the present ones join again.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wasm_ccm_base::intern::Text;
use wasm_ccm_controllers::desired_state::answers::Answers;
use wasm_ccm_controllers::desired_state::change::changes;
use wasm_ccm_controllers::desired_state::shadow;
use wasm_ccm_controllers::leader::Leader;
use wasm_ccm_kube::node::Node;
use wasm_ccm_plugins::set::PluginSet;

use super::{Change, NodePlan};

/// One difference that the changes to the present Nodes do not show.
#[derive(Debug, Serialize, Deserialize)]
pub struct JoinPlan {
    /// From what a joining Node gets now to what it would get, with the values of `example`.
    pub change: Change,
    pub example: String,
    /// For how many of the `tried` Nodes that key differs.
    pub nodes: usize,
    pub tried: usize,
}

/// `changes_provider` has the providers search anew, as for a Node without a provider ID. That
/// costs cloud requests, so it is done for a sample.
pub async fn plan(
    leader: &Leader,
    [before, after]: [&PluginSet; 2],
    changes_provider: bool,
    shown: &[NodePlan],
) -> Vec<JoinPlan> {
    let mut nodes = leader.nodes.list();
    nodes.retain(|node| node.is_initialized());
    let step =
        if changes_provider { nodes.len().div_ceil(after.config.swap.sample_size) } else { 1 };
    let rejoin = |node: &Arc<Node>| {
        if changes_provider {
            (Arc::new(Node { provider_id: None, ..node.as_joining() }), Answers::default())
        } else {
            (Arc::new(node.as_joining()), leader.node_states.answers(node))
        }
    };
    let nodes: Vec<_> = nodes.iter().step_by(step.max(1)).map(rejoin).collect();
    let (was, would_be) = (gains(nodes.clone(), before).await, gains(nodes.clone(), after).await);

    let shown: BTreeMap<&str, &[Change]> =
        shown.iter().map(|it| (&*it.name, &*it.changes)).collect();
    let mut plans = BTreeMap::new();
    for ((name, was), would_be) in was.iter().zip(would_be.values()) {
        let is_whole = !was.is_empty() && !would_be.is_empty();
        for (key, change) in
            was.iter().filter(|(key, _)| !would_be.contains_key(*key)).chain(would_be)
        {
            let value = |gains: &Gains| gains.get(key).and_then(|change| change.after.clone());
            let change = match (is_whole, change.after.is_none()) {
                (true, _) => {
                    Change { before: value(was), after: value(would_be), ..change.clone() }
                }
                // Reports only whether it would be initialized.
                (false, true) if would_be.is_empty() => {
                    Change { before: None, after: change.before.clone(), ..change.clone() }
                }
                (false, true) => change.clone(),
                (false, false) => continue,
            };
            let same = |it: &Change| {
                (&it.kind, &it.key, &it.after) == (&change.kind, &change.key, &change.after)
            };
            if change.before != change.after
                && !shown.get(&**name).is_some_and(|it| it.iter().any(same))
            {
                let (example, tried) = (name.to_string(), nodes.len());
                let entry = plans.entry((key.clone(), change.after.is_some()));
                entry.or_insert(JoinPlan { change, example, nodes: 0, tried }).nodes += 1;
            }
        }
    }
    plans.into_values().collect()
}

/// By [`Change::name`]. Empty for a Node that would not be initialized.
type Gains = BTreeMap<String, Change>;

async fn gains(nodes: Vec<(Arc<Node>, Answers)>, plugins: &PluginSet) -> BTreeMap<Text, Gains> {
    let mut all: BTreeMap<_, _> =
        nodes.iter().map(|(node, _)| (node.name.clone(), Gains::new())).collect();
    shadow::run(nodes, plugins, |it| {
        let changes = changes(&it.node, &it.resolution, &it.update);
        all.insert(it.node.name.clone(), changes.into_iter().map(|it| (it.name(), it)).collect());
    })
    .await;
    all
}
