//! The node controller: one task that decides, while plugin calls and writes run beside it.
//!
//! It never waits for a plugin. A Node that lacks an answer is put aside and comes up again when
//! the answer does, so a slow Node or plugin holds up nothing else.

mod audit;
mod burst;
mod metrics;
mod orphans;
mod rollout;
mod sync;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};
use wasm_ccm_base::health::panics::joined;
use wasm_ccm_base::intern::Text;
use wasm_ccm_base::settings::{Controller as Job, Settings};
use wasm_ccm_base::work_queue::{WorkQueue, sleep_until};
use wasm_ccm_kube::events::Recorder;
use wasm_ccm_kube::node::Node;
use wasm_ccm_kube::watch::Change;
use wasm_ccm_plugins::set::PluginSet;

use self::burst::Burst;
use self::orphans::Orphans;
use self::rollout::Rollout;
use self::sync::Written;
use crate::desired_state::dispatch::{Answer, Dispatcher, Question};
use crate::desired_state::node_states::{NodeState, NodeStates};
use crate::desired_state::resolve::Exceptions;
use crate::ipam::{self, Ipam};
use crate::leader::Leader;
use crate::node_writer::Writer;

const SOURCE: &str = "cloud-node-controller";

struct Controller {
    leader: Leader,
    node_states: NodeStates,
    plugins: Arc<PluginSet>,
    exceptions: Exceptions,
    writer: Writer,
    events: Recorder,
    work_queue: WorkQueue<Text>,
    dispatcher: Dispatcher,
    writes: JoinSet<Written>,
    orphans: Orphans,
    rollout: Rollout,
    burst: Burst,
    /// The Nodes with a change that the guard allows once it is in the ledger.
    unstored: BTreeSet<Text>,
    has_seen_other_install: bool,
    waiting: metrics::Waiting,
    ipam: Option<Ipam>,
}

/// Whether any enabled controller needs to know what the providers say of each Node.
pub fn asks_providers(settings: &Settings) -> bool {
    [Job::Node, Job::Csr].iter().any(|job| settings.controllers.contains(job))
        || ipam::takes_offers(settings)
}

/// Runs for the whole term. `wakeups` belongs to the leader's [`NodeStates`], and `unsealed` is for
/// [`Exceptions`].
pub async fn run(
    leader: Leader,
    mut wakeups: mpsc::UnboundedReceiver<Text>,
    unsealed: BTreeSet<Text>,
) {
    let (mut released, mut stored) = (leader.guard.subscribe(), leader.guard.stored());
    let mut plugins: watch::Receiver<Arc<PluginSet>> = leader.plugins.clone();
    let mut changes = leader.nodes.subscribe();
    let period = leader.settings.node_refresh.max(Duration::from_millis(100));
    let mut refresh = tokio::time::interval_at(Instant::now() + period, period);
    refresh.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut controller = Controller {
        node_states: leader.node_states.clone(),
        plugins: plugins.borrow_and_update().clone(),
        exceptions: Exceptions { unsealed, paused: leader.guard.paused(), ..Exceptions::default() },
        writer: leader.writer(),
        events: leader.term.events.clone(),
        work_queue: WorkQueue::default(),
        dispatcher: Dispatcher::live((period / 2).min(Duration::from_secs(10))),
        writes: JoinSet::new(),
        orphans: Orphans::default(),
        rollout: Rollout::default(),
        burst: Burst::default(),
        unstored: BTreeSet::new(),
        has_seen_other_install: false,
        waiting: metrics::Waiting::default(),
        ipam: Ipam::start(&leader),
        leader,
    };
    controller.begin_rollout(&BTreeSet::new());
    loop {
        // Drains the changes before any call starts, so that batches are full.
        while let Ok(change) = changes.try_recv() {
            controller.node_changed(change);
        }
        let wake_at = controller.work().await;
        tokio::select! {
            Some(change) = changes.recv() => controller.node_changed(change),
            answers = controller.dispatcher.next_answers() => {
                answers.into_iter().for_each(|(question, answer)| controller.answered(&question, answer));
            }
            Some(written) = controller.writes.join_next() => controller.written(joined(written)),
            Some(name) = wakeups.recv() => controller.enqueue(&name),
            names = ipam::wakeups(controller.ipam.as_mut()) => names.iter().for_each(|name| controller.enqueue(name)),
            Ok(()) = plugins.changed() => {
                let next = plugins.borrow_and_update().clone();
                if !controller.burst.gathers(&controller.plugins, &next, Instant::now()) {
                    controller.plugins_changed(next);
                }
            }
            () = sleep_until(controller.burst.due()) => {
                controller.burst.end();
                controller.plugins_changed(plugins.borrow_and_update().clone());
            }
            Ok(()) = released.changed() => {
                controller.exceptions.paused = controller.leader.guard.paused();
                controller.begin_rollout(&BTreeSet::new());
                controller.sweep(|_| {});
            }
            Ok(()) = stored.changed() => {
                std::mem::take(&mut controller.unstored).iter().for_each(|name| controller.enqueue(name));
            }
            _ = refresh.tick() => controller.refresh(),
            () = sleep_until(wake_at) => {}
        }
    }
}

impl Controller {
    fn enqueue(&mut self, name: &Text) {
        if let Some(node) = self.leader.nodes.get(name)
            && self.work_queue.push(name.clone(), !node.is_initialized())
        {
            metrics::queued();
        }
    }

    fn sweep(&mut self, mut prepare: impl FnMut(&mut NodeState)) {
        let mut nodes = self.node_states.lock();
        for known in nodes.values_mut() {
            (known.writes, known.next_write, known.checkpoint) = (0, None, None);
            prepare(known);
        }
        let names: Vec<Text> = nodes.keys().cloned().collect();
        drop(nodes);
        names.iter().for_each(|name| self.enqueue(name));
    }

    fn plugins_changed(&mut self, plugins: Arc<PluginSet>) {
        self.dispatcher.retain(&plugins);
        self.orphans.plugins_changed(&plugins);
        self.exceptions.forgotten.retain(|name| plugins.get(name).is_none());
        self.sweep(|known| known.answers.retain(&plugins));
        self.plugins = plugins;
        self.begin_rollout(&BTreeSet::new());
    }

    fn begin_rollout(&mut self, forgotten: &BTreeSet<Text>) {
        let Leader { guard, nodes, .. } = &self.leader;
        self.rollout.begin(guard, &self.plugins, forgotten, &nodes.list());
    }

    fn answered(&mut self, question: &Question, answer: Answer) {
        let mut nodes = self.node_states.lock();
        let known = nodes.get_mut(&question.node.name);
        let Some(known) = known.filter(|known| known.uid == question.node.uid) else { return };
        if known.answers.record(question, answer, Instant::now()) {
            known.checkpoint.take_if(|checkpoint| checkpoint.awaited != question.plugin.name);
            drop(nodes);
            self.enqueue(&question.node.name);
        }
    }

    /// All Nodes at once, so that a provider can serve them from one list.
    fn refresh(&mut self) {
        if self.work_queue.depth() == 0 {
            // Their keys are removed by now. The set must not grow, since a kubelet can invent
            // plugin names.
            self.exceptions.forgotten.clear();
        }
        let now = Instant::now();
        self.sweep(|known| {
            known.answers.expire_lookups(now);
            known.answers.expire_outcomes(now);
            // Events expire, so those that still apply are sent again.
            known.announced = Box::default();
        });
    }

    fn node_changed(&mut self, change: Change<Node>) {
        self.waiting.count(&change);
        for name in self.ipam.as_mut().map(|ipam| ipam.changed(&change)).unwrap_or_default() {
            self.enqueue(&name);
        }
        let Change { old, new, .. } = change;
        let mut nodes = self.node_states.lock();
        let Some(new) = new else {
            if let Some(old) = old {
                nodes.remove(&old.name);
                self.rollout.reached(&old.name);
                self.node_states.announce(&old.name);
            }
            return;
        };
        match (old.filter(|old| old.uid == new.uid), nodes.get_mut(&new.name)) {
            (Some(old), _) if old.same_but_for_version(&new) => return,
            (Some(old), Some(known)) => {
                known.checkpoint = None;
                if old.is_initialized() && !new.is_initialized() {
                    known.answers.forget_lookups();
                } else if !old.ready && new.ready {
                    // A machine that was stopped may have been resized or given other addresses.
                    known.answers.expire_lookups(Instant::now());
                }
            }
            _ => {
                let known = NodeState { uid: new.uid.clone(), ..NodeState::default() };
                nodes.insert(new.name.clone(), Box::new(known));
            }
        }
        drop(nodes);
        self.enqueue(&new.name);
    }

    /// Looks at every due Node that there is room for. Returns when to come back.
    async fn work(&mut self) -> Option<Instant> {
        let now = Instant::now();
        let forgotten = self.orphans.expire(now, self.plugins.config.nodes.removal_grace);
        if !forgotten.is_empty() {
            self.begin_rollout(&forgotten);
            self.exceptions.forgotten.extend(forgotten);
            self.sweep(|_| {});
        }
        while let Some(name) = self.work_queue.pop_timer(now) {
            self.enqueue(&name);
        }
        // A sweep gets half of the writers, which keeps the rest free for new nodes.
        let writers = self.leader.settings.concurrent_node_syncs.max(1);
        while self.writes.len() < writers
            && let Some(name) = self.work_queue.pop(self.writes.len() < writers.div_ceil(2))
        {
            if let Some(node) = self.leader.nodes.get(&name) {
                self.sync(&node, Instant::now());
            }
            tokio::task::consume_budget().await;
        }
        metrics::depth(self.work_queue.depth());
        if self.rollout.finish(&self.leader.guard, now) {
            self.exceptions.unsealed.clear();
        }
        let paced = self.dispatcher.start_calls(Instant::now());
        let grace_ends = self.orphans.next_expiry(self.plugins.config.nodes.removal_grace);
        [paced, grace_ends, self.work_queue.next_timer(), self.rollout.deadline()]
            .into_iter()
            .flatten()
            .min()
    }
}
