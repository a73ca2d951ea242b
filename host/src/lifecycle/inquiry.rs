//! Asks the lifecycle providers about Nodes.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;

use super::decide::Finding;
use crate::leader::Leader;
use crate::node::Node;
use crate::nodes::machine::Verdict;
use crate::plugins::set::{Entry, PluginSet};
use crate::sandbox::contract::{Failure, Purpose, Query};

/// Every provider that selects a Node is heard, since any of them may speak for keeping it.
pub async fn ask(
    leader: &Leader,
    plugins: &PluginSet,
    nodes: Vec<Arc<Node>>,
    max_age: Duration,
) -> Vec<(Arc<Node>, Finding)> {
    let max_age_ms = max_age.as_millis().try_into().unwrap_or(u32::MAX);
    let judges = plugins.judges();
    let inquiries = judges.iter().map(|judge| {
        let query = Query {
            purpose: Purpose::Lifecycle,
            alone: plugins.is_alone(judge),
            max_age_ms,
            options: Vec::new(),
        };
        ask_one(judge, query, &nodes)
    });
    let mut verdicts = vec![Vec::new(); nodes.len()];
    for (judge, answers) in judges.iter().zip(futures::future::join_all(inquiries).await) {
        for (index, verdict) in answers {
            verdicts[index].push((judge.name.clone(), verdict));
        }
    }
    let conclude = |(node, verdicts): (Arc<Node>, Vec<_>)| {
        let finding = Finding::of(&node, verdicts, leader.knowledge.claim(&node).is_some());
        (node, finding)
    };
    nodes.into_iter().zip(verdicts).map(conclude).collect()
}

/// The verdicts on the Nodes that the provider selects, by their index.
async fn ask_one(
    judge: &Entry,
    query: Query,
    nodes: &[Arc<Node>],
) -> Vec<(usize, Result<Verdict, Failure>)> {
    let selected: Vec<usize> =
        (0..nodes.len()).filter(|index| judge.selects(&nodes[*index])).collect();
    let Some(plugin) = &judge.running else {
        return selected.into_iter().map(|index| (index, Err(judge.why_not_running()))).collect();
    };
    let query = &query;
    let calls: Vec<_> = selected
        .chunks(plugin.batch_size())
        .map(|batch| async move {
            let batch: Vec<&Node> = batch.iter().map(|index| &*nodes[*index]).collect();
            let verdicts = plugin.lookup(query, batch.iter().copied()).await;
            verdicts.unwrap_or_else(|failure| vec![Err(failure); batch.len()])
        })
        .collect();
    let verdicts = futures::stream::iter(calls).buffered(plugin.concurrency()).concat().await;
    if let Some(Err(failure)) = verdicts.first().filter(|_| verdicts.iter().all(Result::is_err)) {
        plugin.report(Some(failure));
    }
    selected.into_iter().zip(verdicts).collect()
}
