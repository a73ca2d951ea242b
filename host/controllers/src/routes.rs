//! The route controller: keeps a route to each Node's pods in the cloud's network.

mod decide;
mod pass;
mod record;
mod survey;
mod trial;
mod unmanaged;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use wasm_ccm_base::backoff::Backoff;
use wasm_ccm_base::settings::{Controller, Settings};
use wasm_ccm_config::grant::Role;
use wasm_ccm_kube::node::Node;
use wasm_ccm_kube::watch::Change;
use wasm_ccm_plugins::set::{Entry, PluginSet};

use self::pass::Router;
pub use self::trial::trial;
use self::unmanaged::Reporter;
use crate::leader::Leader;

/// The source of its Events.
const SOURCE: &str = "route_controller";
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

/// Runs for the whole term. While routes are switched off, it only says so where they are missed.
pub async fn run(leader: Leader) {
    let reporter = Arc::new(Reporter::default());
    tokio::join!(reporter.run(&leader), control(&leader, &reporter));
}

/// Without the cluster's ranges, nothing tells its routes from others.
fn is_enabled(settings: &Settings) -> bool {
    settings.runs(Controller::Route) && !settings.cluster_cidrs.is_empty()
}

async fn control(leader: &Leader, reporter: &Arc<Reporter>) {
    let mut changes = leader.nodes.subscribe();
    let mut plugins = leader.plugins.clone();
    plugins.mark_changed();
    // A task for each running version, so that one slow cloud holds up no other.
    let mut tasks: BTreeMap<u64, (Arc<Inbox>, AbortOnDropHandle<()>)> = BTreeMap::new();
    loop {
        tokio::select! {
            Some(change) = changes.recv() => {
                for (inbox, _) in tasks.values().filter(|(inbox, _)| matters(&change, |node| inbox.entry.selects(node))) {
                    if let Some(old) = &change.old && change.new.as_ref().is_none_or(|new| new.uid != old.uid) {
                        inbox.released.lock().extend(decide::pod_ranges(old));
                    }
                    inbox.changed.notify_one();
                }
                reporter.node_changed(&change);
            }
            Ok(()) = plugins.changed() => {
                let set = plugins.borrow_and_update().clone();
                let mut routers: BTreeMap<u64, &Entry> = BTreeMap::new();
                if is_enabled(&leader.settings) {
                    routers.extend(set.with_role(Role::Routes).filter_map(|entry| Some((entry.running.as_ref()?.id, entry))));
                }
                tasks.retain(|id, (inbox, _)| routers.get(id).is_some_and(|entry| is_unchanged(entry, &inbox.entry)));
                for (id, entry) in routers {
                    tasks.entry(id).or_insert_with(|| {
                        let inbox = Arc::new(Inbox { entry: entry.clone(), changed: Notify::new(), released: Mutex::default() });
                        let task = serve(leader.clone(), inbox.clone(), reporter.clone());
                        (inbox, AbortOnDropHandle::new(tokio::spawn(task)))
                    });
                }
                reporter.wake();
            }
            else => return,
        }
    }
}

fn is_unchanged(a: &Entry, b: &Entry) -> bool {
    (&a.manifest, &a.grant, a.loading_until) == (&b.manifest, &b.grant, b.loading_until)
}

/// The routes that would be made and deleted, each by its destination.
pub async fn preview(leader: &Leader, plugins: &PluginSet) -> Vec<(String, String)> {
    let mut lines = Vec::new();
    if !is_enabled(&leader.settings) {
        return lines;
    }
    for entry in plugins.with_role(Role::Routes).filter(|entry| entry.running.is_some()) {
        let name = &entry.name;
        match survey::take(leader, entry).await {
            Ok(survey) => {
                for (_, range) in &survey.changes.delete {
                    lines.push((range.to_string(), format!("delete through {name}")));
                }
                for (node, range) in &survey.changes.create {
                    let change = format!("create through {name}, to {}", node.name);
                    lines.push((range.to_string(), change));
                }
            }
            Err(failure) => {
                lines.push((name.to_string(), format!("cannot be listed: {}", failure.message)));
            }
        }
    }
    lines
}

/// `selects` is the plugin's node selector.
fn matters(Change { old, new, .. }: &Change<Node>, selects: impl Fn(&Node) -> bool) -> bool {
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

async fn serve(leader: Leader, inbox: Arc<Inbox>, reporter: Arc<Reporter>) {
    // A new leader may hold an older config than the last one ran, and would undo its work.
    if let Some(until) = inbox.entry.loading_until {
        tokio::time::sleep_until(until).await;
    }
    let resync = leader.settings.route_resync;
    let mut approvals = leader.guard.subscribe();
    let Some(mut router) = Router::new(leader, inbox.entry.clone(), reporter) else { return };
    let mut backoff = Backoff::new(BETWEEN_PASSES, Duration::from_secs(60));
    loop {
        let released = std::mem::take(&mut *inbox.released.lock());
        approvals.mark_unchanged();
        let end = router.pass(released).await;
        let wait = if end.failed {
            backoff.next_delay().max(end.ask_again.unwrap_or_default())
        } else {
            backoff.reset();
            end.ask_again.unwrap_or(resync.max(end.least_resync))
        };
        let quiet = BETWEEN_PASSES.min(wait).max(GATHER);
        tokio::time::sleep(quiet).await;
        tokio::select! {
            () = tokio::time::sleep(wait.saturating_sub(quiet)) => {}
            Ok(()) = approvals.changed(), if end.is_held => {}
            () = inbox.changed.notified() => {
                tokio::time::sleep(GATHER).await;
                // What arrived meanwhile is served by the coming pass too.
                let _ = futures::FutureExt::now_or_never(inbox.changed.notified());
            }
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
        let (old, new) = (Some(Arc::new(old)), Some(Arc::new(new)));
        let change = Change { old, new, skips_versions: false };
        assert!(matters(&change, |node| node.label("pool").is_some()));
        assert!(!matters(&change, |_| true));
    }
}
