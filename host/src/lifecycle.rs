//! The lifecycle controller: taints the Nodes of stopped machines, and deletes those of lost ones.

mod budget;
pub mod config;
mod decide;
mod inquiry;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};

use self::budget::Budget;
use self::decide::{Action, Case, Finding};
use crate::cluster::watch::Change;
use crate::intern::Text;
use crate::leader::Leader;
use crate::metrics::{self, CounterVec, GaugeVec};
use crate::node::managed::Kind;
use crate::node::{Effect, Node, Taint, keys};
use crate::nodes::diff::Update;
use crate::nodes::writer::WriteError;
use crate::plugins::set::PluginSet;

const SOURCE: &str = "cloud-node-lifecycle-controller";
/// While its answer stays the same, a Node is asked about in every second round, then every fourth,
/// and so on. Powers of two put all such Nodes into the same round, and so the same batch.
const MOST_ROUNDS_BETWEEN: u64 = 16;
/// Events expire after an hour, so why a Node stays is said again.
const REPEAT_AFTER: Duration = Duration::from_secs(1800);

static DELETIONS: LazyLock<CounterVec> = LazyLock::new(|| {
    metrics::counter(
        "wasm_ccm_node_deletions_total",
        "Nodes deleted, by what became of the machine.",
        &["cause"],
    )
});
static HELD_BACK: LazyLock<GaugeVec> = LazyLock::new(|| {
    metrics::gauge(
        "wasm_ccm_node_deletions_held_back",
        "Nodes that stay only because the deletion budget is spent.",
        &[],
    )
});

struct Tracked {
    uid: Text,
    case: Case,
    /// In rounds; `None` for a Ready Node that raises no doubt.
    every: Option<u64>,
    asking: bool,
    held_back: bool,
    /// Whether the budget has been charged for its deletion.
    paid: bool,
    /// The last thing said about it, so that each decision is one Event.
    said: String,
    said_at: Instant,
}

struct Controller {
    leader: Leader,
    tracked: BTreeMap<Text, Tracked>,
    budget: Budget,
    round: u64,
    inquiries: JoinSet<Answers>,
    writes: JoinSet<()>,
}

struct Answers {
    findings: Vec<(Arc<Node>, Finding)>,
    /// Whether the providers were told to use no cached data.
    fresh: bool,
}

pub async fn run(leader: Leader) {
    let mut changes = leader.nodes.subscribe();
    let mut plugins = leader.plugins.clone();
    let period = leader.settings.node_monitor_period.max(Duration::from_millis(50));
    let mut rounds = tokio::time::interval(period);
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let rounds_per_refresh = (leader.settings.node_refresh.div_duration_f64(period) as u64).max(1);
    let mut controller = Controller {
        leader,
        tracked: BTreeMap::new(),
        budget: Budget::new(Instant::now()),
        round: 0,
        inquiries: JoinSet::new(),
        writes: JoinSet::new(),
    };
    loop {
        tokio::select! {
            biased;
            Some(change) = changes.recv() => controller.node_changed(change),
            Ok(()) = plugins.changed() => {
                controller.tracked.values_mut().for_each(|tracked| tracked.every = tracked.every.map(|_| 1));
            }
            Some(Ok(Answers { findings, fresh })) = controller.inquiries.join_next() => {
                findings.into_iter().for_each(|(node, finding)| controller.answered(&node, &finding, fresh));
            }
            Some(_) = controller.writes.join_next() => {}
            _ = rounds.tick() => controller.start_round(period, rounds_per_refresh),
        }
    }
}

/// What would become of each Node that is not Ready, if nothing changed during its grace period.
pub async fn preview(leader: &Leader, plugins: &PluginSet) -> Vec<(Text, String)> {
    let nodes = leader.nodes.list().into_iter().filter(|node| !node.ready).collect();
    let findings = inquiry::ask(leader, plugins, nodes, Duration::ZERO).await;
    let change = |(node, finding): (Arc<Node>, Finding)| {
        let change = match decide::doom(&node, &finding, &plugins.config.lifecycle) {
            Ok(doom) => format!("delete, once confirmed and within the budget: {}", doom.evidence),
            Err(_) if decide::shutdown_taint(&node, &finding) == Some(true) => {
                format!("add the taint {}", keys::SHUTDOWN_TAINT)
            }
            Err(_) => return None,
        };
        Some((node.name.clone(), change))
    };
    findings.into_iter().filter_map(change).collect()
}

impl Controller {
    fn node_changed(&mut self, Change { old, new }: Change<Node>) {
        let Some(node) = new else {
            old.and_then(|old| self.tracked.remove(&old.name));
            return;
        };
        let now = Instant::now();
        match (old, self.tracked.get_mut(&node.name).filter(|tracked| tracked.uid == node.uid)) {
            (Some(old), Some(tracked))
                if old.ready != node.ready || old.provider_id != node.provider_id =>
            {
                tracked.case.restart(&node, now);
                // One that is back may be back on another machine.
                let doubted = !node.ready || self.leader.config().lifecycle.checks_ready_nodes();
                (tracked.every, tracked.held_back) = (doubted.then_some(1), false);
                tracked.paid = false;
                tracked.said.clear();
                self.leader.knowledge.remark(&node, "lifecycle", None);
            }
            (_, Some(_)) => {}
            (_, None) => {
                let every = (!node.ready).then_some(1);
                let tracked = Tracked {
                    uid: node.uid.clone(),
                    case: Case::new(&node, now),
                    every,
                    asking: false,
                    held_back: false,
                    paid: false,
                    said: String::new(),
                    said_at: now,
                };
                self.tracked.insert(node.name.clone(), tracked);
            }
        }
        self.untaint_if_ready(&node);
    }

    fn untaint_if_ready(&mut self, node: &Arc<Node>) {
        if node.ready
            && node.has_taint(keys::SHUTDOWN_TAINT)
            && self.leader.plugins.borrow().judges().iter().any(|judge| judge.selects(node))
        {
            self.set_shutdown_taint(node, false, "the Node is Ready");
        }
    }

    fn start_round(&mut self, period: Duration, rounds_per_refresh: u64) {
        let plugins = self.leader.plugins.borrow().clone();
        let config = &plugins.config.lifecycle;
        let (now, round) = (Instant::now(), self.round);
        self.round += 1;
        let affordable = self.budget.available(&config.budget, self.tracked.len(), now) > 0;
        let (mut routine, mut confirming) = (Vec::new(), Vec::new());
        for node in self.leader.nodes.list() {
            self.untaint_if_ready(&node);
            let Some(tracked) = self
                .tracked
                .get_mut(&node.name)
                .filter(|tracked| !tracked.asking && !node.deleting)
            else {
                continue;
            };
            let every = tracked.every.or(config.checks_ready_nodes().then_some(rounds_per_refresh));
            let list = if tracked.case.awaits_confirmation(config, now)
                && (affordable || !tracked.held_back)
            {
                &mut confirming
            } else if every.is_some_and(|every| round.is_multiple_of(every)) {
                &mut routine
            } else {
                continue;
            };
            tracked.asking = true;
            list.push(node);
        }
        HELD_BACK
            .with(&[])
            .set(self.tracked.values().filter(|tracked| tracked.held_back).count() as f64);
        for (nodes, max_age) in [(routine, period), (confirming, Duration::ZERO)] {
            if !nodes.is_empty() {
                let (leader, plugins) = (self.leader.clone(), plugins.clone());
                self.inquiries.spawn(async move {
                    Answers {
                        findings: inquiry::ask(&leader, &plugins, nodes, max_age).await,
                        fresh: max_age.is_zero(),
                    }
                });
            }
        }
    }

    fn answered(&mut self, asked: &Node, finding: &Finding, fresh: bool) {
        let (config, now, count) = (self.leader.config(), Instant::now(), self.tracked.len());
        let Some(tracked) =
            self.tracked.get_mut(&asked.name).filter(|tracked| tracked.uid == asked.uid)
        else {
            return;
        };
        tracked.asking = false;
        // The answer is about the Node as it was when asked.
        let same = |node: &Arc<Node>| {
            (&node.uid, node.ready, &node.provider_id)
                == (&asked.uid, asked.ready, &asked.provider_id)
        };
        let Some(node) = self.leader.nodes.get(&asked.name).filter(same) else { return };

        let action = tracked.case.weigh(&node, finding, fresh, &config.lifecycle, now);
        tracked.paid &= matches!(action, Action::Suspect(_) | Action::Delete(_));
        let was_held_back = std::mem::take(&mut tracked.held_back);
        let (reason, message) = match action {
            Action::Nothing => ("", String::new()),
            Action::Keep { reason, why } => (reason, why),
            Action::Suspect(_) if was_held_back => {
                tracked.held_back = true;
                ("DeletionBudgetExhausted", tracked.said.clone())
            }
            Action::Suspect(doom) => (
                "NodeDeletionPending",
                format!(
                    "{}; the Node will be deleted if that is confirmed after its grace period",
                    doom.evidence
                ),
            ),
            Action::Delete(doom)
                if self.budget.take_once(
                    &mut tracked.paid,
                    &config.lifecycle.budget,
                    count,
                    now,
                ) =>
            {
                tracked.case.forget_evidence();
                self.writes.spawn(delete(self.leader.clone(), node, doom));
                return;
            }
            Action::Delete(doom) => {
                tracked.held_back = true;
                let advice = "many machines vanished at once, so Nodes go only as the budget refills. If they \
                              are really gone, raise lifecycle.budget in the host config or delete them by hand";
                ("DeletionBudgetExhausted", format!("{}, but {advice}", doom.evidence))
            }
        };
        let changed = message != tracked.said;
        let taint = decide::shutdown_taint(&node, finding);
        tracked.every = match tracked.every {
            _ if node.ready && message.is_empty() => None,
            Some(every) if !changed && taint.is_none() => {
                Some((every * 2).min(MOST_ROUNDS_BETWEEN))
            }
            _ => Some(1),
        };
        if (changed || now >= tracked.said_at + REPEAT_AFTER) && !reason.is_empty() {
            tracked.said_at = now;
            tracing::warn!(node = %node.name, reason, "{message}");
            self.leader.term.events.warning(SOURCE, &node.reference(), reason, &message);
        }
        let remark = if message.is_empty() {
            finding.summary().filter(|_| !node.ready)
        } else {
            Some(message.clone())
        };
        self.leader.knowledge.remark(&node, "lifecycle", remark);
        tracked.said = message;
        if let Some(wanted) = taint {
            self.set_shutdown_taint(&node, wanted, &finding.summary().unwrap_or_default());
        }
    }

    /// A failed write is tried again in a later round.
    fn set_shutdown_taint(&mut self, node: &Arc<Node>, wanted: bool, why: &str) {
        let identities: Vec<Text> = match wanted {
            true => vec![Taint::new(keys::SHUTDOWN_TAINT, "", Effect::NoSchedule).identity()],
            false => node
                .taints
                .iter()
                .filter(|taint| taint.key == keys::SHUTDOWN_TAINT)
                .map(Taint::identity)
                .collect(),
        };
        let keys = identities
            .into_iter()
            .map(|identity| ((Kind::Taint, identity), wanted.then(Text::default)))
            .collect();
        let (reason, done) =
            if wanted { ("MachineStopped", "added") } else { ("MachineStarted", "removed") };
        let message = format!("{why}: {done} the taint {}", keys::SHUTDOWN_TAINT);
        let (leader, node) = (self.leader.clone(), node.clone());
        self.writes.spawn(async move {
            match leader.writer().update(&node, &Update { keys, ..Update::default() }).await {
                Ok(()) => leader.term.events.normal(SOURCE, &node.reference(), reason, &message),
                Err(WriteError::Failed(problem)) => {
                    tracing::warn!(node = %node.name, "cannot change the shutdown taint: {problem}")
                }
                Err(WriteError::Conflict | WriteError::Gone) => {}
            }
        });
    }
}

async fn delete(leader: Leader, node: Arc<Node>, doom: decide::Doom) {
    let (events, on) = (&leader.term.events, node.reference());
    match leader.writer().delete(&node).await {
        Ok(()) => {
            tracing::warn!(node = %node.name, "deleted the Node: {}", doom.evidence);
            events.normal(
                SOURCE,
                &on,
                "DeletingNode",
                &format!("Deleting node {}: {}", node.name, doom.evidence),
            );
            DELETIONS.with(&[doom.cause]).inc();
        }
        Err(WriteError::Failed(problem)) => {
            tracing::warn!(node = %node.name, "cannot delete the Node: {problem}");
            events.warning(SOURCE, &on, "DeletingNodeFailed", &problem);
        }
        // The case starts over on the Node as it is now.
        Err(WriteError::Conflict | WriteError::Gone) => {}
    }
}
