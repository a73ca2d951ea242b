//! One pass over one provider's routes: list, delete, create, and tell the Nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::StreamExt;
use ipnet::IpNet;

use super::decide::{self, CREATED, Changes, NOT_CREATED};
use crate::endpoints::Access;
use crate::intern::Text;
use crate::leader::Leader;
use crate::metrics::{self, CounterVec};
use crate::node::Node;
use crate::nodes::writer::WriteError;
use crate::plugins::set::{Entry, Running};
use crate::sandbox::contract::{Failure, Progress, RouteTable, WantedRoute};

const SOURCE: &str = "route_controller";
const CONDITION_WRITERS: usize = 8;
const LONGEST_WAIT: Duration = Duration::from_secs(600);

static PASSES: LazyLock<CounterVec> = LazyLock::new(|| {
    metrics::counter("route_controller_route_sync_total", "Passes over the cloud's routes.", &[])
});
static CHANGES: LazyLock<CounterVec> = LazyLock::new(|| {
    metrics::counter(
        "wasm_ccm_route_changes_total",
        "Routes created and deleted, and failures to do so.",
        &["plugin", "action", "result"],
    )
});

pub struct Router {
    leader: Leader,
    entry: Entry,
    running: Arc<Running>,
    /// Ranges whose Node is known to be gone, for as long as their routes are listed.
    released: BTreeSet<IpNet>,
    noticed_skip: bool,
}

#[derive(Default)]
pub struct End {
    pub failed: bool,
    /// When the cloud wants to be asked again.
    pub ask_again: Option<Duration>,
}

impl End {
    fn wait(&mut self, milliseconds: Option<u32>) {
        let asked = milliseconds
            .map(|milliseconds| Duration::from_millis(milliseconds.into()).min(LONGEST_WAIT));
        self.ask_again = self.ask_again.max(asked);
    }

    fn fail(&mut self, failure: &Failure) {
        self.failed = true;
        self.wait(failure.retry_after_ms);
    }
}

impl Router {
    pub fn new(leader: Leader, entry: Entry) -> Option<Self> {
        Some(Self {
            running: entry.running.clone()?,
            leader,
            entry,
            released: BTreeSet::new(),
            noticed_skip: false,
        })
    }

    pub async fn preview(&self) -> Vec<(String, String)> {
        let name = &self.entry.name;
        match self.survey().await {
            Ok(changes) => {
                let deleted = changes
                    .delete
                    .iter()
                    .map(|(_, range)| (range.to_string(), format!("delete through {name}")));
                let created = changes.create.iter().map(|(node, range)| {
                    (range.to_string(), format!("create through {name}, to {}", node.name))
                });
                deleted.chain(created).collect()
            }
            Err(failure) => {
                vec![(name.to_string(), format!("cannot be listed: {}", failure.message))]
            }
        }
    }

    pub async fn pass(&mut self, released: Vec<IpNet>) -> End {
        PASSES.with(&[]).inc();
        self.released.extend(released);
        let mut end = End::default();
        let changes = match self.confirmed_survey().await {
            Ok(changes) => changes,
            Err(failure) => {
                tracing::warn!(plugin = %self.entry.name, "cannot list routes: {}", failure.message);
                self.running.report(Some(&failure));
                end.fail(&failure);
                return end;
            }
        };
        if let Some(range) = changes.skipped.filter(|_| !self.noticed_skip) {
            self.noticed_skip = true;
            let family = if range.addr().is_ipv4() { "IPv4" } else { "IPv6" };
            tracing::info!(plugin = %self.entry.name, "the network cannot route {family}, so pod ranges such as {range} get no route");
        }
        let in_the_way = self.delete(&changes, &mut end).await;
        let missing = self.create(&changes, &in_the_way, &mut end).await;
        if !end.failed {
            self.running.report(None);
        }
        let conditions: Vec<_> = changes
            .routed
            .iter()
            .filter_map(|node| match missing.get(&node.name) {
                None => Some(self.set_condition(node, None)),
                Some(Some(problem)) => Some(self.set_condition(node, Some(problem))),
                // A route that is on its way changes nothing yet, so the condition never flips.
                Some(None) => None,
            })
            .collect();
        let written: Vec<bool> =
            futures::stream::iter(conditions).buffer_unordered(CONDITION_WRITERS).collect().await;
        end.failed |= written.contains(&false);
        end
    }

    async fn survey(&self) -> Result<Changes, Failure> {
        let nodes = self.leader.nodes.list();
        let shown: Vec<_> = nodes.iter().map(|node| node.to_contract(&self.entry.name)).collect();
        let table: RouteTable = self.running.plugin.list_routes(&shown).await?;
        if table.families.is_empty() {
            return Ok(Changes::default());
        }
        Ok(decide::changes(&table, &nodes, &self.leader.settings.cluster_cidrs, |node| {
            self.entry.selects(node)
        }))
    }

    /// A route may look stray only because the Node cache is behind. Unless its Node was seen to
    /// go, the cache is brought up to date before the route is condemned.
    async fn confirmed_survey(&mut self) -> Result<Changes, Failure> {
        let mut changes = self.survey().await?;
        let doomed: BTreeSet<IpNet> = changes.delete.iter().map(|(_, range)| *range).collect();
        if !doomed.is_subset(&self.released) {
            let refreshed = self.leader.nodes.refresh().await;
            refreshed
                .map_err(|error| Failure::retryable(format!("cannot read the Nodes: {error:#}")))?;
            changes = self.survey().await?;
            changes.delete.retain(|(_, range)| doomed.contains(range));
        }
        self.released = doomed;
        Ok(changes)
    }

    fn access(&self) -> Access {
        Access::Write(self.leader.term.fence.clone())
    }

    /// Whether the change is made; `Ok(false)` while it is on its way.
    fn settle(
        &self,
        action: &str,
        range: &IpNet,
        result: Result<Progress, Failure>,
        end: &mut End,
    ) -> Result<bool, Failure> {
        let plugin = &*self.entry.name;
        match &result {
            Ok(Progress::Done) => {
                tracing::info!(plugin, "{action}d the route to {range}");
                CHANGES.with(&[plugin, action, "done"]).inc();
            }
            Ok(Progress::Pending(pending)) => end.wait(Some(pending.retry_after_ms)),
            Err(failure) => {
                tracing::warn!(plugin, "cannot {action} the route to {range}: {}", failure.message);
                CHANGES.with(&[plugin, action, "failed"]).inc();
                self.running.report(Some(failure));
                end.fail(failure);
            }
        }
        result.map(|progress| progress == Progress::Done)
    }

    /// Returns the destinations whose wrong route is still there.
    async fn delete(&self, changes: &Changes, end: &mut End) -> BTreeSet<IpNet> {
        let mut remaining = BTreeSet::new();
        for batch in changes.delete.chunks(self.running.batch_size()) {
            let routes: Vec<_> = batch.iter().map(|(route, _)| route.clone()).collect();
            let results = self.running.plugin.delete_routes(&routes, self.access()).await;
            for ((_, range), result) in
                batch.iter().zip(results.unwrap_or_else(|failure| vec![Err(failure); batch.len()]))
            {
                if self.settle("delete", range, result, end) != Ok(true) {
                    remaining.insert(*range);
                }
            }
        }
        remaining
    }

    /// Returns the Nodes that still lack a route, each with the failure if there was one.
    async fn create(
        &self,
        changes: &Changes,
        in_the_way: &BTreeSet<IpNet>,
        end: &mut End,
    ) -> BTreeMap<Text, Option<String>> {
        let (blocked, possible): (Vec<_>, Vec<_>) =
            changes.create.iter().partition(|(_, range)| in_the_way.contains(range));
        let mut missing: BTreeMap<_, _> =
            blocked.into_iter().map(|(node, _)| (node.name.clone(), None)).collect();
        for batch in possible.chunks(self.running.batch_size()) {
            let wanted = |(node, range): &&(Arc<Node>, IpNet)| WantedRoute {
                node: node.to_contract(&self.entry.name),
                destination: range.to_string(),
            };
            let results = self
                .running
                .plugin
                .create_routes(&batch.iter().map(wanted).collect::<Vec<_>>(), self.access())
                .await;
            for ((node, range), result) in
                batch.iter().zip(results.unwrap_or_else(|failure| vec![Err(failure); batch.len()]))
            {
                match self.settle("create", range, result, end) {
                    Ok(true) => {}
                    Ok(false) => {
                        missing.entry(node.name.clone()).or_insert(None);
                    }
                    Err(failure) => {
                        let problem = format!(
                            "{} cannot create the route to {range}: {}",
                            self.entry.name, failure.message
                        );
                        self.leader.term.events.warning(
                            SOURCE,
                            &node.reference(),
                            "FailedToCreateRoute",
                            &problem,
                        );
                        missing.insert(node.name.clone(), Some(problem));
                    }
                }
            }
        }
        missing
    }

    /// Returns whether the Node now says what it should.
    async fn set_condition(&self, surveyed: &Node, problem: Option<&String>) -> bool {
        self.leader.knowledge.remark(surveyed, "routes", problem.cloned());
        let (reason, message) = problem
            .map_or((CREATED, "the cloud routes this node's pod ranges"), |problem| {
                (NOT_CREATED, problem)
            });
        for _attempt in 0..3 {
            let Some(node) =
                self.leader.nodes.get(&surveyed.name).filter(|node| node.uid == surveyed.uid)
            else {
                return true;
            };
            let Some(status) = decide::condition(&node, problem.is_none()) else { return true };
            match self
                .leader
                .writer()
                .set_condition(&node, "NetworkUnavailable", status, reason, message)
                .await
            {
                Ok(()) | Err(WriteError::Gone) => return true,
                Err(WriteError::Conflict) => {}
                Err(WriteError::Failed(problem)) => {
                    tracing::warn!(node = %node.name, "cannot set NetworkUnavailable: {problem}");
                    break;
                }
            }
        }
        false
    }
}
