//! Tries a policy on the cached facts of every Node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Finding, evictions, failure_of, no_execute};
use crate::config::grant::Role;
use crate::leader::Leader;
use crate::node::Node;
use crate::nodes::controller::asks_providers;
use crate::nodes::shadow;
use crate::plugins::set::{Entry, PluginSet};

/// How long a new leader's providers get to describe most Nodes.
const FIRST_FACTS: Duration = Duration::from_secs(3);
/// Tried first, so that a version that hangs costs one deadline and not one for each batch.
const FIRST_FEW: usize = 4;

pub async fn run(leader: &Leader, candidate: &Entry) -> Finding {
    let all = leader.nodes.list();
    let mostly_heard =
        || 2 * all.iter().filter(|node| leader.knowledge.has_heard(node)).count() >= all.len();
    let _ = tokio::time::timeout(FIRST_FACTS, async {
        while !mostly_heard() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;

    let before = leader.plugins.borrow().clone();
    let after = before.with(candidate.clone());
    let described =
        |node: &&Arc<Node>| leader.knowledge.claim(node).is_some_and(|claim| !claim.partial);
    let mut nodes: Vec<_> = all.iter().filter(described).cloned().collect();
    nodes.sort_by_key(|node| (!node.is_initialized(), !candidate.selects(node)));
    let open = nodes.iter().filter(|node| node.is_initialized()).count();
    let replaces = before.get(&candidate.name).is_some_and(|entry| entry.running.is_some());
    if open == 0 && facts_may_follow(leader, &before, &all) {
        if !candidate.grant.taints.is_empty() {
            return Finding::Deferred(
                "no provider has described the nodes that it might taint".to_owned(),
            );
        }
        // Else a version that was refused would pass under a new leader, or in an outage.
        if replaces && nodes.is_empty() && before.with_role(Role::Instances).next().is_some() {
            return Finding::Deferred("no provider has described a node to try it on".to_owned());
        }
    }

    let mut evicting = Vec::new();
    let (first, rest) = nodes.split_at(nodes.len().min(FIRST_FEW));
    for (stage, nodes) in [first, rest].into_iter().enumerate() {
        let mut failed = BTreeMap::new();
        shadow::run(leader.with_answers(nodes), &after, |shadowed| {
            evicting.extend(no_execute(&shadowed));
            if let Some(failure) = failure_of(&shadowed, candidate) {
                failed.insert(shadowed.node.name.clone(), (shadowed.node.clone(), failure.clone()));
            }
        })
        .await;
        if replaces {
            let suspects: Vec<_> = failed.values().map(|(node, _)| node.clone()).collect();
            shadow::run(leader.with_answers(&suspects), &before, |shadowed| {
                if failure_of(&shadowed, candidate).is_some() {
                    failed.remove(&shadowed.node.name);
                }
            })
            .await;
        } else {
            // A first version has nothing to be worse than, unless it works on no open Node at all.
            let tried =
                || nodes.iter().filter(|node| node.is_initialized() && candidate.selects(node));
            if stage > 0
                || tried().next().is_none()
                || tried().any(|node| !failed.contains_key(&node.name))
            {
                failed.clear();
            }
        }
        let findings = failed
            .iter()
            .map(|(name, (_, failure))| Finding::of_failure(&format!("the node {name}"), failure));
        let finding = findings.fold(Finding::Passed, Finding::and);
        if finding != Finding::Passed {
            return finding;
        }
    }

    evictions(&evicting, open, &before)
}

/// Whether open Nodes may yet be claimed, and then get what no trial has seen.
fn facts_may_follow(leader: &Leader, plugins: &PluginSet, nodes: &[Arc<Node>]) -> bool {
    let troubled = |provider: &Entry| {
        provider.running.as_ref().is_none_or(|running| running.trouble().is_some())
    };
    let cloud_down = plugins.with_role(Role::Instances).any(troubled);
    let no_provider = plugins.with_role(Role::Instances).next().is_none();
    let unknown = |node: &Arc<Node>| {
        let partial = leader.knowledge.claim(node).is_some_and(|claim| claim.partial);
        node.is_initialized()
            && (cloud_down || no_provider || partial || !leader.knowledge.has_heard(node))
    };
    asks_providers(&leader.settings) && nodes.iter().any(unknown)
}
