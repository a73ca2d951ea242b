//! One pass over one provider's routes: list, delete, create, and tell the Nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use ipnet::IpNet;
use tokio::time::Instant;
use wasm_ccm_base::intern::Text;
use wasm_ccm_base::metrics::{CounterVec, counter};
use wasm_ccm_contract::Access;
use wasm_ccm_contract::{Failure, Progress, WantedRoute};
use wasm_ccm_kube::node::Node;
use wasm_ccm_plugins::set::{Entry, Running};

use super::SOURCE;
use super::decide::{self, CREATED, Changes, NOT_CREATED};
use super::record::{NETWORK, Ranges};
use super::survey::{self, Survey};
use super::unmanaged::Reporter;
use crate::guard::Disruption;
use crate::leader::Leader;
use crate::node_writer::WriteError;

const CONDITION_WRITERS: usize = 8;
const LONGEST_WAIT: Duration = Duration::from_secs(600);

static PASSES: CounterVec =
    counter("route_controller_route_sync_total", "Passes over the cloud's routes.", &[]);
static CHANGES: CounterVec = counter(
    "wasm_ccm_route_changes_total",
    "Routes created and deleted, and failures to do so.",
    &["plugin", "action", "result"],
);

pub struct Router {
    leader: Leader,
    entry: Entry,
    running: Arc<Running>,
    /// Ranges whose Node is known to be gone, for as long as their routes are listed.
    released: BTreeSet<IpNet>,
    /// Ranges whose routes looked wrong beside a current list of Nodes.
    confirmed: BTreeSet<IpNet>,
    /// The Nodes that the latest failures would make `NetworkUnavailable`.
    closing: Vec<Arc<Node>>,
    reporter: Arc<Reporter>,
    noticed_skip: bool,
    started: Instant,
}

#[derive(Default)]
pub struct PassResult {
    pub failed: bool,
    /// When the cloud wants to be asked again.
    pub ask_again: Option<Duration>,
    /// The least time between periodic passes that the cloud can afford.
    pub least_resync: Duration,
    /// Whether the guard holds something back.
    pub is_held: bool,
}

impl PassResult {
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
    pub fn new(leader: Leader, entry: Entry, reporter: Arc<Reporter>) -> Option<Self> {
        Some(Self {
            running: entry.running.clone()?,
            leader,
            entry,
            released: BTreeSet::new(),
            confirmed: BTreeSet::new(),
            closing: Vec::new(),
            reporter,
            noticed_skip: false,
            started: Instant::now(),
        })
    }

    #[tracing::instrument(name = "reconcile", skip_all, fields(routes_of = %self.entry.name))]
    pub async fn pass(&mut self, released: Vec<IpNet>) -> PassResult {
        PASSES.with(&[]).inc();
        self.released.extend(released);
        let mut end = PassResult::default();
        // Ends the edit's rollout even if some route cannot be deleted, so that later changes are
        // guarded.
        if self.started.elapsed() > LONGEST_WAIT {
            self.leader.guard.settle_all(&self.entry, Disruption::DeleteRoute);
        }
        if let Err(failure) = self.converge(&mut end).await {
            tracing::warn!(plugin = %self.entry.name, "cannot keep routes: {}", failure.message);
            self.running.report(Some(&failure));
            end.fail(&failure);
        }
        end
    }

    async fn converge(&mut self, end: &mut PassResult) -> Result<(), Failure> {
        let survey = self.confirmed_survey().await?;
        end.least_resync = survey.least_resync;
        self.reporter.surveyed(self.running.id, &survey);
        if !self.may_use_network(&survey).await? {
            end.is_held = true;
            return Ok(());
        }
        let Survey { mut changes, mut ranges, follows_nodes, .. } = survey;
        self.record(&ranges).await;
        if let Some((_, range)) = changes.skipped.first()
            && !std::mem::replace(&mut self.noticed_skip, true)
        {
            let family = if range.addr().is_ipv4() { "IPv4" } else { "IPv6" };
            tracing::info!(plugin = %self.entry.name, "the network cannot route {family}, so pod ranges such as {range} get no route");
        }

        let mut disrupted = changes.disrupted();
        // That route belongs to a deleted Node, not to the Node that now has its range.
        disrupted.retain(|(_, range)| !self.released.contains(range));
        let mut held = BTreeSet::new();
        if !disrupted.is_empty() {
            let spared = self.review(&disrupted).await;
            let kept = disrupted.iter().filter(|(node, _)| spared.contains(&node.name));
            held.extend(kept.map(|(_, range)| *range));
            changes.delete.retain(|(_, range)| !held.contains(range));
        }
        let mut in_the_way = self.delete(&changes, end).await;
        let is_complete = in_the_way.is_empty();
        in_the_way.extend(&held);
        let (made, mut missing) = self.create(&changes, &in_the_way, end).await;
        // Only now: where no route could be made, the one that is there may be another cluster's.
        if follows_nodes && !made.is_empty() {
            made.iter().for_each(|range| ranges.insert(range));
            self.record(&ranges).await;
        }
        if !end.failed {
            self.running.report(None);
        }

        // `NetworkUnavailable` keeps new pods off a Node, and may rest on one wrong list.
        let would_close = |node: &&Arc<Node>| {
            matches!(missing.get(&node.name), Some(Some(_)))
                && decide::has_network(node)
                && decide::condition(node, false).is_some()
        };
        self.closing = changes.routed.iter().filter(would_close).cloned().collect();
        // An approval ends with the change that it was for.
        disrupted.retain(|(_, range)| in_the_way.contains(range));
        let spared = self.review(&disrupted).await;
        end.is_held = !spared.is_empty() || !held.is_empty();
        missing.extend(spared.into_iter().map(|name| (name, None)));
        if is_complete {
            self.leader.guard.settle_all(&self.entry, Disruption::DeleteRoute);
        }
        self.set_conditions(&changes.routed, &missing, end).await;
        Ok(())
    }

    async fn record(&self, ranges: &Ranges) {
        if let Err(error) = ranges.record(&self.leader, &self.entry.name).await {
            tracing::warn!(plugin = %self.entry.name, "cannot record the ranges that it routes: {error:#}");
        }
    }

    /// Returns the names of the Nodes that the guard spares.
    async fn review(&self, losing: &[(Arc<Node>, IpNet)]) -> BTreeSet<Text> {
        let nodes = losing.iter().map(|(node, _)| node).chain(&self.closing);
        let by_name: BTreeMap<_, _> = nodes.map(|node| (&node.name, node.clone())).collect();
        let nodes: Vec<_> = by_name.into_values().collect();
        self.leader.guard.review_all(&self.entry, Disruption::DeleteRoute, &nodes).await
    }

    /// A change of network, as with credentials for another project, is guarded like the deletion
    /// of every route.
    async fn may_use_network(&self, survey: &Survey) -> Result<bool, Failure> {
        let Some(found) = &survey.network else { return Ok(true) };
        let plugin = &self.entry.name;
        match NETWORK.read(&self.leader, plugin) {
            Some(recorded) if recorded == *found => return Ok(true),
            Some(recorded) => {
                // Also those that have no route yet: the move decides where they will get one.
                let losing = [&survey.changes.present[..], &survey.changes.create].concat();
                if !self.review(&losing).await.is_empty() {
                    let problem = format!(
                        "its routes are in the network {recorded}, but it now finds {found}, so \
                         it changes none: correct its credentials, or approve the held change"
                    );
                    tracing::warn!(%plugin, "{problem}");
                    self.running.report(Some(&Failure::permanent(problem)));
                    return Ok(false);
                }
                tracing::warn!(%plugin, "routes move from the network {recorded} to {found}; those in the first are left there");
            }
            None => {}
        }
        // Joining Nodes need their routes even if this fails, and the next pass tries again.
        if let Err(error) = NETWORK.write(&self.leader, plugin, found).await {
            tracing::warn!(%plugin, "cannot record the network of its routes: {error:#}");
        }
        Ok(true)
    }

    /// A route may look stray only because the Node cache is behind. Unless its Node's deletion was
    /// seen, the cache is refreshed before the route is deleted.
    async fn confirmed_survey(&mut self) -> Result<Survey, Failure> {
        let mut survey = survey::take(&self.leader, &self.entry).await?;
        let unwanted: BTreeSet<_> = survey.changes.delete.iter().map(|(_, range)| *range).collect();
        if unwanted.difference(&self.confirmed).any(|range| !self.released.contains(range)) {
            let refreshed = self.leader.nodes.refresh().await;
            refreshed
                .map_err(|error| Failure::retryable(format!("cannot read the Nodes: {error:#}")))?;
            survey = survey::take(&self.leader, &self.entry).await?;
            survey.changes.delete.retain(|(_, range)| unwanted.contains(range));
        }
        self.released.retain(|range| unwanted.contains(range));
        self.confirmed = unwanted;
        Ok(survey)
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
        end: &mut PassResult,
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
    async fn delete(&self, changes: &Changes, end: &mut PassResult) -> BTreeSet<IpNet> {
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

    /// Returns the ranges that got their route, and the Nodes that still lack one, each with the
    /// failure if there was one.
    async fn create(
        &self,
        changes: &Changes,
        in_the_way: &BTreeSet<IpNet>,
        end: &mut PassResult,
    ) -> (Vec<IpNet>, BTreeMap<Text, Option<String>>) {
        let mut made = Vec::new();
        let (blocked, possible): (Vec<_>, Vec<_>) =
            changes.create.iter().partition(|(_, range)| in_the_way.contains(range));
        let mut missing: BTreeMap<_, _> =
            blocked.into_iter().map(|(node, _)| (node.name.clone(), None)).collect();
        for batch in possible.chunks(self.running.batch_size()) {
            let wanted = |(node, range): &&(Arc<Node>, IpNet)| WantedRoute {
                node: node.to_contract(&self.entry.name),
                destination: range.to_string(),
            };
            let routes: Vec<_> = batch.iter().map(wanted).collect();
            let results = self.running.plugin.create_routes(&routes, self.access()).await;
            for ((node, range), result) in
                batch.iter().zip(results.unwrap_or_else(|failure| vec![Err(failure); batch.len()]))
            {
                match self.settle("create", range, result, end) {
                    Ok(true) => made.push(*range),
                    Ok(false) => {
                        missing.entry(node.name.clone()).or_insert(None);
                    }
                    Err(failure) => {
                        let (name, why) = (&self.entry.name, failure.message);
                        let problem = format!("{name} cannot create the route to {range}: {why}");
                        let events = &self.leader.term.events;
                        events.warning(SOURCE, &node.reference(), "FailedToCreateRoute", &problem);
                        missing.insert(node.name.clone(), Some(problem));
                    }
                }
            }
        }
        (made, missing)
    }

    async fn set_conditions(
        &self,
        nodes: &[Arc<Node>],
        missing: &BTreeMap<Text, Option<String>>,
        end: &mut PassResult,
    ) {
        let conditions: Vec<_> = nodes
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
    }

    /// Returns whether the Node now says what it should.
    async fn set_condition(&self, surveyed: &Node, problem: Option<&String>) -> bool {
        self.leader.node_states.remark(surveyed, "routes", problem.cloned());
        let (reason, message) = problem
            .map_or((CREATED, "the cloud routes this node's pod ranges"), |problem| {
                (NOT_CREATED, problem)
            });
        let writer = self.leader.writer();
        for _attempt in 0..3 {
            let node = self.leader.nodes.get(&surveyed.name).filter(|it| it.uid == surveyed.uid);
            let Some(node) = node else { return true };
            let Some(status) = decide::condition(&node, problem.is_none()) else { return true };
            match writer.set_condition(&node, "NetworkUnavailable", status, reason, message).await {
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
