//! The node controller: one task that decides, while plugin calls and writes run beside it.
//!
//! It never waits for a plugin. A Node that lacks an answer is put aside and comes up again when
//! the answer does, so a slow Node or plugin holds up nothing else.

mod metrics;
mod orphans;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};

use self::orphans::Orphans;
use super::Note;
use super::answers::Memo;
use super::diff::{Update, diff};
use super::dispatch::Dispatcher;
use super::knowledge::{Knowledge, Known};
use super::resolve::{Resolution, resolve};
use super::writer::{WriteError, Writer};
use crate::agenda::{Agenda, sleep_until};
use crate::cluster::events::Recorder;
use crate::cluster::watch::Change;
use crate::intern::Text;
use crate::ipam::{self, Ipam};
use crate::leader::Leader;
use crate::node::Node;
use crate::plugins::set::PluginSet;
use crate::settings::{Controller as Job, Settings};

const SOURCE: &str = "cloud-node-controller";
/// After this many writes to one Node with nothing new to go on, something is undoing or refusing
/// them, and further ones are spaced out.
const QUICK_WRITES: u8 = 8;
const SLOW_WRITE_GAP: Duration = Duration::from_secs(10);

struct Written {
    node: Arc<Node>,
    update: Update,
    began: Instant,
    result: Result<(), WriteError>,
}

struct Controller {
    leader: Leader,
    knowledge: Knowledge,
    plugins: Arc<PluginSet>,
    writer: Writer,
    events: Recorder,
    agenda: Agenda<Text>,
    dispatcher: Dispatcher,
    writes: JoinSet<Written>,
    orphans: Orphans,
    waiting: metrics::Waiting,
    ipam: Option<Ipam>,
}

/// Whether any enabled controller needs to know what the providers say of each Node.
pub fn asks_providers(settings: &Settings) -> bool {
    [Job::Node, Job::Csr].iter().any(|job| settings.controllers.contains(job))
        || ipam::takes_offers(settings)
}

/// Runs for the whole term. `wakeups` belongs to the leader's [`Knowledge`].
pub async fn run(leader: Leader, mut wakeups: mpsc::UnboundedReceiver<Text>) {
    let mut plugins: watch::Receiver<Arc<PluginSet>> = leader.plugins.clone();
    let mut changes = leader.nodes.subscribe();
    let period = leader.settings.node_refresh.max(Duration::from_millis(100));
    let mut refresh = tokio::time::interval_at(Instant::now() + period, period);
    refresh.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut controller = Controller {
        knowledge: leader.knowledge.clone(),
        plugins: plugins.borrow_and_update().clone(),
        writer: leader.writer(),
        events: leader.term.events.clone(),
        agenda: Agenda::default(),
        dispatcher: Dispatcher::live((period / 2).min(Duration::from_secs(10))),
        writes: JoinSet::new(),
        orphans: Orphans::default(),
        waiting: metrics::Waiting::default(),
        ipam: Ipam::start(&leader),
        leader,
    };
    loop {
        // Everything that has arrived is seen before any call starts, which makes batches full.
        while let Ok(change) = changes.try_recv() {
            controller.node_changed(change);
        }
        let wake_at = controller.work().await;
        tokio::select! {
            Some(change) = changes.recv() => controller.node_changed(change),
            answers = controller.dispatcher.next_answers() => {
                for (question, answer) in answers {
                    let mut nodes = controller.knowledge.lock();
                    if let Some(known) = nodes.get_mut(&question.node.name).filter(|known| known.uid == question.node.uid) {
                        known.answers.record(&question, answer, Instant::now());
                    }
                    drop(nodes);
                    controller.enqueue(&question.node.name);
                }
            }
            Some(written) = controller.writes.join_next() => match written {
                Ok(written) => controller.written(written),
                Err(error) => std::panic::resume_unwind(error.into_panic()),
            },
            Some(name) = wakeups.recv() => controller.enqueue(&name),
            names = ipam::wakeups(controller.ipam.as_mut()) => names.iter().for_each(|name| controller.enqueue(name)),
            Ok(()) = plugins.changed() => controller.plugins_changed(plugins.borrow_and_update().clone()),
            _ = refresh.tick() => controller.refresh(),
            () = sleep_until(wake_at) => {}
        }
    }
}

impl Controller {
    fn enqueue(&mut self, name: &Text) {
        if let Some(node) = self.leader.nodes.get(name)
            && self.agenda.push(name.clone(), !node.is_initialized())
        {
            metrics::queued();
        }
    }

    fn sweep(&mut self, mut prepare: impl FnMut(&mut Known)) {
        let mut nodes = self.knowledge.lock();
        for known in nodes.values_mut() {
            (known.writes, known.next_write) = (0, None);
            prepare(known);
        }
        let names: Vec<Text> = nodes.keys().cloned().collect();
        drop(nodes);
        names.iter().for_each(|name| self.enqueue(name));
    }

    fn plugins_changed(&mut self, plugins: Arc<PluginSet>) {
        self.dispatcher.retain(&plugins);
        self.orphans.plugins_changed(&plugins);
        self.sweep(|known| known.answers.retain(&plugins));
        self.plugins = plugins;
    }

    /// All Nodes at once, so that a provider can serve them from one list.
    fn refresh(&mut self) {
        if self.agenda.depth() == 0 {
            self.orphans.prune();
        }
        let now = Instant::now();
        self.sweep(|known| {
            known.answers.expire_lookups(now);
            known.answers.expire_outcomes(now);
            // Events expire, so what still holds is said again.
            known.announced = Box::default();
        });
    }

    fn node_changed(&mut self, change: Change<Node>) {
        self.waiting.count(&change);
        for name in self.ipam.as_mut().map(|ipam| ipam.changed(&change)).unwrap_or_default() {
            self.enqueue(&name);
        }
        let Change { old, new } = change;
        let mut nodes = self.knowledge.lock();
        let Some(new) = new else {
            if let Some(old) = old {
                nodes.remove(&old.name);
                self.knowledge.announce(&old.name);
            }
            return;
        };
        match (old.filter(|old| old.uid == new.uid), nodes.get_mut(&new.name)) {
            (Some(old), _) if old.same_but_for_version(&new) => return,
            (Some(old), Some(known)) => {
                let opened = !old.is_initialized() && new.is_initialized();
                let reset = old.is_initialized() && !new.is_initialized();
                if reset || (old.provider_id != new.provider_id && !opened) {
                    known.answers.forget_lookups();
                } else if !old.ready && new.ready {
                    // It may have come back from a stop with another size or other addresses.
                    known.answers.expire_lookups(Instant::now());
                }
            }
            _ => {
                let known = Known { uid: new.uid.clone(), ..Known::default() };
                nodes.insert(new.name.clone(), Box::new(known));
                metrics::first_seen(&new);
            }
        }
        drop(nodes);
        self.enqueue(&new.name);
    }

    /// Looks at every due Node that there is room for. Returns when to come back.
    async fn work(&mut self) -> Option<Instant> {
        let now = Instant::now();
        if self.orphans.expire(now, self.plugins.config.nodes.removal_grace) {
            self.sweep(|_| {});
        }
        while let Some(name) = self.agenda.pop_timer(now) {
            self.enqueue(&name);
        }
        // A sweep gets half of the writers, which keeps the rest free for new nodes.
        let writers = self.leader.settings.concurrent_node_syncs.max(1);
        while self.writes.len() < writers
            && let Some(name) = self.agenda.pop(self.writes.len() < writers.div_ceil(2))
        {
            if let Some(node) = self.leader.nodes.get(&name) {
                self.sync(&node, Instant::now());
            }
            tokio::task::consume_budget().await;
        }
        metrics::depth(self.agenda.depth());
        let paced = self.dispatcher.start_calls(Instant::now());
        let grace_ends = self.orphans.next_expiry(self.plugins.config.nodes.removal_grace);
        [paced, grace_ends, self.agenda.next_timer()].into_iter().flatten().min()
    }

    fn sync(&mut self, node: &Arc<Node>, now: Instant) {
        let knowledge = self.knowledge.clone();
        let mut nodes = knowledge.lock();
        // A Node whose arrival is still on the way here comes up again with it.
        let Some(known) = nodes.get_mut(&node.name).filter(|known| known.uid == node.uid) else {
            return;
        };
        if known.writing || node.deleting {
            return;
        }
        let mut resolution = self.resolve(node, known, now);
        let (mut update, mut notes) = (Update::default(), Vec::new());
        if self.leader.settings.controllers.contains(&Job::Node) && !resolution.pending {
            (update, notes) = diff(node, &resolution, &self.plugins);
            notes.splice(..0, std::mem::take(&mut resolution.notes));
        }
        if let Some(ipam) = &mut self.ipam {
            let note = ipam.complete(node, &resolution, &mut update);
            match &note {
                Some(note) => known.remarks.insert("ipam", note.message.clone()),
                None => known.remarks.remove("ipam"),
            };
            notes.extend(note);
        }
        if !resolution.pending {
            self.announce(node, known, &notes);
        }
        if update.is_empty() {
            return;
        }
        if let Some(later) = known.next_write.filter(|at| *at > now) {
            return self.agenda.set_timer(node.name.clone(), later);
        }
        known.writing = true;
        let (writer, node) = (self.writer.clone(), node.clone());
        self.writes.spawn(async move {
            let result = writer.update(&node, &update).await;
            Written { node, update, began: now, result }
        });
    }

    fn resolve(&mut self, node: &Arc<Node>, known: &mut Known, now: Instant) -> Resolution {
        if !asks_providers(&self.leader.settings) {
            known.heard = true;
            return Resolution::default();
        }
        let mut memo = Memo {
            node,
            answers: &mut known.answers,
            dispatcher: &mut self.dispatcher,
            now: Some(now),
            wake_at: None,
        };
        let resolution = resolve(node, &self.plugins, self.orphans.forgotten(), &mut memo);
        if let Some(at) = memo.wake_at {
            self.agenda.set_timer(node.name.clone(), at);
        }
        self.orphans.saw(&resolution.orphans, now);
        if !resolution.pending || resolution.claim.is_some() {
            known.heard = true;
            if known.claim != resolution.claim {
                known.claim.clone_from(&resolution.claim);
                self.knowledge.announce(&node.name);
            }
        }
        resolution
    }

    fn announce(&self, node: &Node, known: &mut Known, notes: &[Note]) {
        let hash = |note: &Note| BuildHasherDefault::<DefaultHasher>::default().hash_one(note);
        for note in notes.iter().filter(|note| !known.announced.contains(&hash(note))) {
            tracing::warn!(node = %node.name, reason = note.reason, "{}", note.message);
            self.events.warning(SOURCE, &node.reference(), note.reason, &note.message);
        }
        known.announced = notes.iter().map(hash).collect();
    }

    fn written(&mut self, Written { node, update, began, result }: Written) {
        metrics::written(&result, began.elapsed());
        let mut nodes = self.knowledge.lock();
        let Some(known) = nodes.get_mut(&node.name).filter(|known| known.uid == node.uid) else {
            return;
        };
        known.writing = false;
        known.writes = known.writes.saturating_add(1);
        let mut gap = if known.writes > QUICK_WRITES { SLOW_WRITE_GAP } else { Duration::ZERO };
        match result {
            Ok(()) if update.opens => {
                let describer =
                    known.claim.as_ref().map(|claim| claim.describer.clone()).unwrap_or_default();
                tracing::info!(node = %node.name, provider = %describer, "initialized");
                let message = format!("Node synced successfully by the provider {describer}");
                self.events.normal(SOURCE, &node.reference(), "Synced", &message);
                metrics::opened(&node);
            }
            Ok(()) => tracing::debug!(node = %node.name, "updated"),
            Err(WriteError::Conflict) => gap = gap.min(Duration::from_millis(250)),
            Err(WriteError::Gone) => gap = SLOW_WRITE_GAP,
            Err(WriteError::Failed(problem)) => {
                tracing::warn!(node = %node.name, "cannot update the Node: {problem}");
                let message = format!("cannot update the Node: {problem}; trying again");
                self.events.warning(SOURCE, &node.reference(), "NodeUpdateFailed", &message);
                gap = (Duration::from_millis(50) * (1 << known.writes.min(8))).min(SLOW_WRITE_GAP);
            }
        }
        known.next_write = (!gap.is_zero()).then(|| Instant::now() + gap);
        drop(nodes);
        self.enqueue(&node.name);
    }
}
