//! The route controller: keeps a route to each Node's pods in the cloud's network.

mod decide;
mod pass;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use self::pass::Router;
use crate::backoff::Backoff;
use crate::cluster::watch::Change;
use crate::config::grant::Role;
use crate::leader::Leader;
use crate::node::Node;
use crate::plugins::set::{Entry, PluginSet};

/// Changes that come together are served by one list.
const GATHER: Duration = Duration::from_millis(200);
const BETWEEN_PASSES: Duration = Duration::from_secs(1);

/// How the watch reaches one plugin's task.
struct Inbox {
    entry: Entry,
    changed: Notify,
    /// The pod ranges of Nodes that were seen to go.
    released: Mutex<Vec<ipnet::IpNet>>,
}

pub async fn run(leader: Leader) {
    let mut changes = leader.nodes.subscribe();
    let mut plugins = leader.plugins.clone();
    plugins.mark_changed();
    // A task for each running version, so that one slow cloud holds up no other.
    let mut tasks: BTreeMap<u64, (Arc<Inbox>, AbortOnDropHandle<()>)> = BTreeMap::new();
    loop {
        tokio::select! {
            Some(change) = changes.recv() => {
                for (inbox, _) in tasks.values().filter(|(inbox, _)| matters(&change, |node| inbox.entry.selects(node))) {
                    if let (Some(old), None) = (&change.old, &change.new) {
                        inbox.released.lock().extend(decide::pod_ranges(old));
                    }
                    inbox.changed.notify_one();
                }
            }
            Ok(()) = plugins.changed() => {
                let set = plugins.borrow_and_update().clone();
                let routers: BTreeMap<u64, &Entry> = set.with_role(Role::Routes).filter_map(|entry| Some((entry.running.as_ref()?.id, entry))).collect();
                tasks.retain(|id, _| routers.contains_key(id));
                for (id, entry) in routers {
                    tasks.entry(id).or_insert_with(|| {
                        let inbox = Arc::new(Inbox { entry: entry.clone(), changed: Notify::new(), released: Mutex::default() });
                        (inbox.clone(), AbortOnDropHandle::new(tokio::spawn(serve(leader.clone(), inbox))))
                    });
                }
            }
            else => return,
        }
    }
}

/// The routes that would be made and deleted, each by its destination.
pub async fn preview(leader: &Leader, plugins: &PluginSet) -> Vec<(String, String)> {
    let mut changes = Vec::new();
    for entry in
        plugins.with_role(Role::Routes).filter(|_| !leader.settings.cluster_cidrs.is_empty())
    {
        if let Some(router) = Router::new(leader.clone(), entry.clone()) {
            changes.extend(router.preview().await);
        }
    }
    changes
}

/// `selects` is the plugin's node selector.
fn matters(Change { old, new }: &Change<Node>, selects: impl Fn(&Node) -> bool) -> bool {
    let (Some(old), Some(new)) = (old, new) else {
        return old.iter().chain(new).any(|node| !node.pod_cidrs.is_empty());
    };
    // A machine that is back may have come back with another address.
    let moved = (&old.uid, &old.pod_cidrs, &old.provider_id, &old.addresses)
        != (&new.uid, &new.pod_cidrs, &new.provider_id, &new.addresses);
    let needs_condition = old.network_unavailable != new.network_unavailable
        && decide::condition(new, true).is_some();
    !(old.pod_cidrs.is_empty() && new.pod_cidrs.is_empty())
        && (moved
            || needs_condition
            || (!old.ready && new.ready)
            || (!selects(old) && selects(new)))
}

async fn serve(leader: Leader, inbox: Arc<Inbox>) {
    let entry = inbox.entry.clone();
    if leader.settings.cluster_cidrs.is_empty() {
        tracing::info!(plugin = %entry.name, "no pod routes are kept, because there is no --cluster-cidr to tell ours from others");
        return;
    }
    let resync = leader.settings.route_resync;
    let Some(mut router) = Router::new(leader, entry) else { return };
    let mut backoff = Backoff::new(BETWEEN_PASSES, Duration::from_secs(60));
    loop {
        let released = std::mem::take(&mut *inbox.released.lock());
        let end = router.pass(released).await;
        let wait = if end.failed {
            backoff.next_delay().max(end.ask_again.unwrap_or_default())
        } else {
            backoff.reset();
            end.ask_again.unwrap_or(resync)
        };
        let quiet = BETWEEN_PASSES.min(wait).max(GATHER);
        tokio::time::sleep(quiet).await;
        if tokio::time::timeout(wait.saturating_sub(quiet), inbox.changed.notified()).await.is_ok()
        {
            tokio::time::sleep(GATHER).await;
            // What arrived meanwhile is served by the coming pass too.
            let _ = futures::FutureExt::now_or_never(inbox.changed.notified());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_starts_a_pass_only_if_it_brings_the_node_under_the_selector() {
        let old = Node { pod_cidrs: ["10.244.1.0/24".into()].into(), ..Node::default() };
        let new = Node { labels: [("pool", "cloud")].into_iter().collect(), ..old.clone() };
        let change = Change { old: Some(Arc::new(old)), new: Some(Arc::new(new)) };
        assert!(matters(&change, |node| node.label("pool").is_some()));
        assert!(!matters(&change, |_| true));
    }
}
