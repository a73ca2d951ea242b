//! What a new leader does before it assigns a range: its predecessor's writes must have landed
//! where it can see them, or be unable to land.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::time::sleep;
use wasm_ccm_base::backoff::Backoff;
use wasm_ccm_kube::node::Node;
use wasm_ccm_kube::node::managed::Kind;

use super::record::POOLS_ANNOTATION;
use crate::desired_state::diff::Update;
use crate::leader::Leader;
use crate::node_writer::WriteError;

/// Never gives up: nothing bounds how long a write is on its way, and an overlap is permanent.
/// `report` is told why it takes long.
pub async fn settle_earlier_writes(leader: &Leader, report: impl Fn(String)) {
    read_consistently(leader, &report).await;
    // Without an election, the predecessor is this host before its restart.
    let settings = &leader.settings;
    if settings.dry_run || (settings.election.is_some() && !leader.term.has_predecessor) {
        return;
    }
    let mut backoff = retries();
    let mut exposed: Vec<Arc<Node>> = leader.nodes.list();
    exposed.retain(|node| node.pod_cidrs.is_empty());
    while !exposed.is_empty() {
        let failures = move_versions(leader, &exposed).await;
        // Refusals alone may go on for long, and the watch shows what ends them.
        if failures.len() < exposed.len() {
            read_consistently(leader, &report).await;
        }
        // Once the Node's resourceVersion has changed, a late write with the old one must fail.
        exposed.retain(|was| {
            leader
                .nodes
                .get(&was.name)
                .is_some_and(|now| now.resource_version == was.resource_version)
        });
        let Some(node) = exposed.first() else { return };
        let problem = failures.get(&*node.name).map_or("its version did not move", String::as_str);
        let message = format!(
            "no pod range is assigned until the Node {} changes, since an earlier leader may have \
             sent it one; let the host update it, or edit or delete it: {problem}",
            node.name
        );
        tracing::warn!(node = %node.name, "{message}");
        leader.term.events.warning(super::SOURCE, &node.reference(), "NodeUpdateFailed", &message);
        report(message);
        sleep(backoff.next_delay()).await;
    }
}

/// Gives the failures by Node name.
async fn move_versions(leader: &Leader, nodes: &[Arc<Node>]) -> HashMap<String, String> {
    // A write that changes nothing keeps the version, so the value is new each time.
    let mark = format!("pending-{}", uuid::Uuid::new_v4());
    let keys = [((Kind::Annotation, POOLS_ANNOTATION.into()), Some(mark.as_str().into()))];
    let update = &Update { keys: keys.into(), ..Update::default() };
    let writer = &leader.writer();
    let writes: Vec<_> = nodes
        .iter()
        .map(|node| async move {
            match writer.update(node, update).await {
                Err(WriteError::Failed(problem)) => Some((node.name.to_string(), problem)),
                Ok(()) | Err(WriteError::Conflict | WriteError::Gone) => None,
            }
        })
        .collect();
    let writers = leader.settings.concurrent_node_syncs.max(1);
    let outcomes: Vec<_> = futures::stream::iter(writes).buffer_unordered(writers).collect().await;
    outcomes.into_iter().flatten().collect()
}

async fn read_consistently(leader: &Leader, report: &impl Fn(String)) {
    let mut backoff = retries();
    while let Err(error) = leader.nodes.refresh().await {
        let message = format!("pod ranges wait for a list of the Nodes: {error:#}");
        tracing::warn!("{message}");
        report(message);
        sleep(backoff.next_delay()).await;
    }
}

fn retries() -> Backoff {
    Backoff::new(Duration::from_millis(250), Duration::from_secs(10))
}
