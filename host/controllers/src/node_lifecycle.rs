//! The lifecycle controller: taints the Nodes of stopped machines, and deletes those of lost ones.

mod budget;
mod cross_check;
mod deletion;
mod lookup;
mod writes;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};
use wasm_ccm_base::intern::Text;
use wasm_ccm_base::metrics::{GaugeVec, gauge};
use wasm_ccm_config::grant::Role;
use wasm_ccm_kube::events::REPEAT_AFTER;
use wasm_ccm_kube::node::{Node, keys};
use wasm_ccm_kube::watch::Change;
use wasm_ccm_plugins::set::PluginSet;

use self::budget::Budget;
use self::deletion::{Action, DeletionCause, MachineStatus, Suspicion};
use crate::leader::Leader;

/// The budget's entry in the ledger.
const LEDGER_KEY: &str = "deletions";
const SOURCE: &str = "cloud-node-lifecycle-controller";
/// While its answer stays the same, a Node is asked about in every second round, then every fourth,
/// and so on. Powers of two put all such Nodes into the same round, and so the same batch.
const MOST_ROUNDS_BETWEEN: u64 = 16;
/// Bounds a provider's `retry-after`.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

static HELD_BACK: GaugeVec = gauge(
    "wasm_ccm_node_deletions_held_back",
    "Nodes that stay only because the deletion budget is spent.",
    &[],
);

struct Tracked {
    /// The last version that the suspicion has followed. The store may be ahead of it.
    node: Arc<Node>,
    suspicion: Suspicion,
    /// Rounds between lookups; `None` for a Ready Node, which needs none.
    every: Option<u64>,
    asking: bool,
    hold: Option<Postponed>,
    /// When a throttled provider allows the next uncached lookup.
    confirm_from: Instant,
    /// Whether the budget has been charged for its deletion.
    paid: bool,
    /// The last message about it, so that each decision is one Event.
    last_message: String,
    last_message_at: Instant,
}

/// Why a deletion that was due has not happened.
#[derive(Clone, Copy, PartialEq)]
enum Postponed {
    Budget,
    /// It could not be confirmed or recorded, so only another uncached lookup can end the wait.
    Failure,
}

struct Controller {
    leader: Leader,
    tracked: BTreeMap<Text, Tracked>,
    budget: Budget,
    round: u64,
    /// Lookups and writes.
    tasks: JoinSet<()>,
    answers: mpsc::UnboundedSender<LookupRound>,
}

struct LookupRound {
    statuses: Vec<(Arc<Node>, MachineStatus)>,
    /// Whether the lookup was uncached, and cross-checked with Ready Nodes.
    fresh: bool,
}

pub async fn run(leader: Leader) {
    let mut changes = leader.nodes.subscribe();
    let mut plugins = leader.plugins.clone();
    let period = leader.settings.node_monitor_period.max(Duration::from_millis(50));
    let mut rounds = tokio::time::interval(period);
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let rounds_per_refresh = (leader.settings.node_refresh.div_duration_f64(period) as u64).max(1);
    let (answers, mut arrived) = mpsc::unbounded_channel();
    let mut controller = Controller {
        budget: Budget::new(&leader.ledger.read(LEDGER_KEY), Instant::now()),
        leader,
        tracked: BTreeMap::new(),
        round: 0,
        tasks: JoinSet::new(),
        answers,
    };
    loop {
        tokio::select! {
            biased;
            Some(change) = changes.recv() => controller.node_changed(change),
            Ok(()) = plugins.changed() => {
                controller.tracked.values_mut().for_each(|tracked| tracked.every = tracked.every.map(|_| 1));
            }
            Some(answers) = arrived.recv() => controller.answered(answers).await,
            Some(_) = controller.tasks.join_next() => {}
            _ = rounds.tick() => {
                controller.start_round(period, rounds_per_refresh);
                controller.record_refill().await;
            }
        }
    }
}

/// What would become of each Node that is not Ready, if nothing changed during its grace period.
pub async fn preview(leader: &Leader, plugins: &PluginSet) -> Vec<(Text, String)> {
    let nodes = leader.nodes.list().into_iter().filter(|node| !node.ready).collect();
    let mut statuses = Vec::new();
    lookup::ask(leader, plugins, nodes, Duration::ZERO, |more| statuses.extend(more)).await;
    statuses.sort_by(|(a, _), (b, _)| a.name.cmp(&b.name));
    let change = |(node, status): (Arc<Node>, MachineStatus)| {
        let change = match deletion::cause(&node, &status, &plugins.config.lifecycle) {
            Ok(cause) => {
                format!("delete, once confirmed and within the budget: {}", cause.evidence)
            }
            Err(_) if deletion::shutdown_taint(&node, &status) == Some(true) => {
                format!("add the taint {}", keys::SHUTDOWN_TAINT)
            }
            Err(_) => return None,
        };
        Some((node.name.clone(), change))
    };
    statuses.into_iter().filter_map(change).collect()
}

impl Controller {
    fn node_changed(&mut self, Change { old, new, skips_versions }: Change<Node>) {
        let Some(node) = new else {
            old.and_then(|old| self.tracked.remove(&old.name));
            return;
        };
        let now = Instant::now();
        let tracked = self.tracked.get_mut(&node.name).filter(|it| it.node.uid == node.uid);
        match tracked.map(|it| (std::mem::replace(&mut it.node, node.clone()), it)) {
            Some((old, tracked))
                if old.ready != node.ready || old.provider_id != node.provider_id =>
            {
                tracked.suspicion.restart(&node, now);
                // A Node that is Ready again may run on a replaced machine.
                let doubted = !node.ready || self.leader.config().lifecycle.checks_ready_nodes();
                (tracked.every, tracked.hold) = (doubted.then_some(1), None);
                tracked.paid = false;
                tracked.last_message.clear();
                self.leader.node_states.remark(&node, "lifecycle", None);
            }
            // It may have been Ready in between.
            Some((_, tracked)) if skips_versions && !node.ready => {
                tracked.suspicion.restart(&node, now);
                (tracked.every, tracked.hold) = (Some(1), None);
                tracing::info!(node = %node.name, "the Node changed unseen, so its grace period starts again");
            }
            Some(_) => {}
            None => {
                let every = (!node.ready).then_some(1);
                let tracked = Tracked {
                    node: node.clone(),
                    suspicion: Suspicion::new(&node, now),
                    every,
                    asking: false,
                    hold: None,
                    confirm_from: now,
                    paid: false,
                    last_message: String::new(),
                    last_message_at: now,
                };
                self.tracked.insert(node.name.clone(), tracked);
            }
        }
        self.untaint_if_ready(&node);
    }

    fn untaint_if_ready(&mut self, node: &Arc<Node>) {
        let is_judged = || {
            let plugins = self.leader.plugins.borrow();
            deletion::was_described(node)
                || plugins.with_role(Role::Lifecycle).any(|it| it.selects(node))
        };
        if node.ready && node.has_taint(keys::SHUTDOWN_TAINT) && is_judged() {
            self.set_shutdown_taint(node, false, "the Node is Ready".to_owned());
        }
    }

    fn start_round(&mut self, period: Duration, rounds_per_refresh: u64) {
        let plugins = self.leader.plugins.borrow().clone();
        let config = &plugins.config.lifecycle;
        let (now, round) = (Instant::now(), self.round);
        self.round += 1;
        let affordable = self.budget.available(&config.budget, self.tracked.len(), now) > 0;
        let (mut routine, mut confirming) = (Vec::new(), Vec::new());
        let nodes: Vec<_> = self.tracked.values().map(|tracked| tracked.node.clone()).collect();
        for node in nodes {
            self.untaint_if_ready(&node);
            let tracked = self.tracked.get_mut(&node.name);
            let Some(tracked) = tracked.filter(|it| !it.asking && !node.deleting) else { continue };
            let every = tracked.every.or(config.checks_ready_nodes().then_some(rounds_per_refresh));
            let is_due = every.is_some_and(|every| round.is_multiple_of(every));
            let confirms = match tracked.hold {
                _ if now < tracked.confirm_from => false,
                None => tracked.suspicion.awaits_confirmation(config, now),
                Some(Postponed::Budget) => {
                    affordable && tracked.suspicion.awaits_confirmation(config, now)
                }
                Some(Postponed::Failure) => is_due,
            };
            if confirms || (is_due && tracked.hold != Some(Postponed::Failure)) {
                tracked.asking = true;
                if confirms { &mut confirming } else { &mut routine }.push(node);
            }
        }
        let held_back =
            self.tracked.values().filter(|it| it.hold == Some(Postponed::Budget)).count();
        HELD_BACK.with(&[]).set(held_back as f64);
        for (nodes, max_age) in [(routine, period), (confirming, Duration::ZERO)] {
            if !nodes.is_empty() {
                let (leader, plugins) = (self.leader.clone(), plugins.clone());
                let (answers, fresh) = (self.answers.clone(), max_age.is_zero());
                self.tasks.spawn(async move {
                    let deliver = |statuses| _ = answers.send(LookupRound { statuses, fresh });
                    lookup::ask(&leader, &plugins, nodes, max_age, deliver).await;
                });
            }
        }
    }

    async fn answered(&mut self, LookupRound { statuses, fresh }: LookupRound) {
        let deletions: Vec<_> =
            statuses.iter().filter_map(|(node, status)| self.weigh(node, status, fresh)).collect();
        if deletions.is_empty() {
            return;
        }
        // Before any request is sent, so that no crash can leave a deletion uncounted.
        let recorded = self.record_budget().await;
        for (node, cause) in deletions {
            let Some(tracked) = self.tracked.get_mut(&node.name) else { continue };
            if let Err(error) = &recorded {
                tracked.hold = Some(Postponed::Failure);
                let message = format!(
                    "{}, but the Node stays until its deletion can be counted against the \
                     budget: {error:#}",
                    cause.evidence
                );
                tracked.report(&self.leader, &node, "DeletionNotRecorded", message);
            } else {
                tracked.suspicion.forget_evidence();
                self.tasks.spawn(writes::delete(self.leader.clone(), node, cause));
            }
        }
    }

    /// Gives the Node back if it is to be deleted, and the budget has been charged for that.
    #[tracing::instrument(name = "lifecycle", skip_all, fields(node = %asked.name))]
    fn weigh(
        &mut self,
        asked: &Node,
        status: &MachineStatus,
        fresh: bool,
    ) -> Option<(Arc<Node>, DeletionCause)> {
        let (config, now, count) = (self.leader.config(), Instant::now(), self.tracked.len());
        let tracked = self.tracked.get_mut(&asked.name).filter(|it| it.node.uid == asked.uid)?;
        tracked.asking = false;
        let node = tracked.node.clone();
        // The answer is about the Node as it was when asked.
        if (node.ready, &node.provider_id) != (asked.ready, &asked.provider_id) {
            return None;
        }

        let action = tracked.suspicion.weigh(&node, status, fresh, &config.lifecycle, now);
        tracked.paid &= matches!(action, Action::Suspect(_) | Action::Delete(_));
        let was_held_back = tracked.hold.take() == Some(Postponed::Budget);
        if fresh && let MachineStatus::Unknown { failure, .. } = status {
            tracked.confirm_from = now + failure.retry_after().min(LONGEST_PAUSE);
            tracked.hold = (!node.ready).then_some(Postponed::Failure);
        }
        let (reason, message) = match action {
            Action::Nothing => ("", String::new()),
            Action::Keep { reason, why } => (reason, why),
            Action::Suspect(_) if was_held_back => {
                tracked.hold = Some(Postponed::Budget);
                ("DeletionBudgetExhausted", tracked.last_message.clone())
            }
            Action::Suspect(cause) => (
                "NodeDeletionPending",
                format!(
                    "{}; the Node will be deleted if that is confirmed after its grace period",
                    cause.evidence
                ),
            ),
            Action::Delete(cause) => {
                if self.budget.take_once(&mut tracked.paid, &config.lifecycle.budget, count, now) {
                    return Some((node, cause));
                }
                tracked.hold = Some(Postponed::Budget);
                let advice = "many machines vanished at once, so Nodes go only as the budget refills. If they \
                              are really gone, raise lifecycle.budget in the host config or delete them by hand";
                ("DeletionBudgetExhausted", format!("{}, but {advice}", cause.evidence))
            }
        };
        tracked.report(&self.leader, &node, reason, message);
        if tracked.last_message.is_empty() && !node.ready {
            self.leader.node_states.remark(&node, "lifecycle", status.summary());
        }
        if let Some(wanted) = deletion::shutdown_taint(&node, status) {
            tracked.every = tracked.every.map(|_| 1);
            self.set_shutdown_taint(&node, wanted, status.summary().unwrap_or_default());
        }
        None
    }

    async fn record_budget(&mut self) -> anyhow::Result<()> {
        let Leader { ledger, term, .. } = &self.leader;
        let outcome = ledger.write(&term.client, LEDGER_KEY, &self.budget.record()).await;
        self.budget.recorded(outcome.is_ok(), Instant::now());
        outcome
    }

    async fn record_refill(&mut self) {
        if self.budget.is_due_for_recording(&self.leader.config().lifecycle.budget, Instant::now())
            && let Err(error) = self.record_budget().await
        {
            tracing::warn!("cannot record the refill of the deletion budget: {error:#}");
        }
    }

    fn set_shutdown_taint(&mut self, node: &Arc<Node>, wanted: bool, why: String) {
        let write = writes::set_shutdown_taint(self.leader.clone(), node.clone(), wanted, why);
        self.tasks.spawn(write);
    }
}

impl Tracked {
    /// Says why the Node stays, if `message` is not empty, and asks less often while that holds.
    fn report(&mut self, leader: &Leader, node: &Node, reason: &str, message: String) {
        let (changed, now) = (message != self.last_message, Instant::now());
        self.every = match self.every {
            _ if node.ready && message.is_empty() => None,
            Some(every) if !changed => Some((every * 2).min(MOST_ROUNDS_BETWEEN)),
            _ => Some(1),
        };
        let remark = (!message.is_empty()).then(|| message.clone());
        if remark.is_some() && (changed || now >= self.last_message_at + REPEAT_AFTER) {
            self.last_message_at = now;
            tracing::warn!(node = %node.name, reason, "{message}");
            leader.term.events.warning(SOURCE, &node.reference(), reason, &message);
        }
        leader.node_states.remark(node, "lifecycle", remark);
        self.last_message = message;
    }
}
