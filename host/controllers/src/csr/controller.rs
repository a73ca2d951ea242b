//! Looks at an open request again whenever a Node that its decision rests on changes.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::certificates::v1::{
    CertificateSigningRequest, CertificateSigningRequestCondition,
};
use kube::Resource;
use tokio::time::{Instant, MissedTickBehavior};
use wasm_ccm_base::backoff::Backoff;
use wasm_ccm_base::intern::Text;
use wasm_ccm_base::metrics::{CounterVec, GaugeVec, counter, gauge};
use wasm_ccm_base::text;
use wasm_ccm_base::work_queue::{WorkQueue, sleep_until};
use wasm_ccm_config::HostConfig;
use wasm_ccm_kube::client::{describe, status_code};
use wasm_ccm_kube::node::Node;
use wasm_ccm_kube::watch::{Change, Store};

use super::accounts::{Account, Accounts};
use super::decision::{Decision, Limits, Wait, decide};
use super::index::Index;
use super::object::{self, Csr, Open};
use crate::leader::Leader;

const SOURCE: &str = "node-csr-approval";

/// Requests are decided in small rounds, so that no decision is old when it lands.
const PER_ROUND: usize = 32;
/// Nothing announces that providers have failed to find a Node, so that is polled for.
const POLL: Duration = Duration::from_millis(250);
/// How long a new leader waits for every Node's lookup before it decides anything.
const FIRST_ANSWERS: Duration = Duration::from_secs(30);
/// However many requests a kubelet makes, its provider is asked no more often for them.
const ASKING_GAP: Duration = Duration::from_secs(5);

static DECISIONS: CounterVec =
    counter("wasm_ccm_csr_decisions_total", "Kubelet certificate requests decided.", &["decision"]);
static WRITE_ERRORS: CounterVec =
    counter("wasm_ccm_csr_write_errors_total", "Decisions that could not be written.", &[]);
static PENDING: GaugeVec =
    gauge("wasm_ccm_csr_pending", "Kubelet certificate requests that wait.", &[]);

/// What has been done about one open request.
struct Progress {
    open: Arc<Open>,
    waits: Option<Wait>,
    announced: Option<Wait>,
    writing: Retry,
    asking: Retry,
}

struct Retry {
    not_before: Instant,
    backoff: Backoff,
}

impl Retry {
    fn new(first: Duration, max: Duration) -> Self {
        Self { not_before: Instant::now(), backoff: Backoff::new(first, max) }
    }

    fn postpone(&mut self) {
        self.not_before = Instant::now() + self.backoff.next_delay();
    }
}

struct Controller {
    leader: Leader,
    config: Arc<HostConfig>,
    csrs: Store<Csr>,
    accounts: Accounts,
    /// The Nodes whose first lookup has not finished.
    awaiting_lookup: BTreeSet<Text>,
    /// By the request's name.
    progress: HashMap<String, Progress>,
    work_queue: WorkQueue<String>,
    /// For each Node, the requests that it has made or that it contests.
    dependents: Index<String>,
    /// How many requests wait.
    waiting: usize,
    /// When each Node's provider was last asked again.
    asked: HashMap<Text, Instant>,
}

/// Runs for the whole term.
pub async fn run(leader: Leader) {
    let csrs = object::watch_all(leader.term.client.clone());
    let _ = tokio::time::timeout(FIRST_ANSWERS, await_first_lookups(&leader)).await;
    let (mut requests, mut nodes) = (csrs.subscribe(), leader.nodes.subscribe());
    let (mut claims, mut plugins) = (leader.node_states.subscribe(), leader.plugins.clone());
    let mut polls = tokio::time::interval(POLL);
    polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
    // Only a leader can know the gauge.
    scopeguard::defer!(PENDING.remove(&[]));
    let mut controller = Controller {
        config: leader.config(),
        leader,
        csrs,
        accounts: Accounts::default(),
        awaiting_lookup: BTreeSet::new(),
        progress: HashMap::new(),
        work_queue: WorkQueue::default(),
        dependents: Index::default(),
        waiting: 0,
        asked: HashMap::new(),
    };
    loop {
        // All that has arrived is seen first, since any Node may contest a name.
        while let Ok(change) = requests.try_recv() {
            controller.request_changed(change);
        }
        while let Ok(change) = nodes.try_recv() {
            controller.node_changed(change);
        }
        while let Ok(name) = claims.try_recv() {
            controller.read_account(&name);
        }
        controller.round().await;
        tokio::select! {
            () = tokio::task::yield_now(), if controller.work_queue.depth() > 0 => {}
            Some(change) = requests.recv() => controller.request_changed(change),
            Some(change) = nodes.recv() => controller.node_changed(change),
            Some(name) = claims.recv() => controller.read_account(&name),
            Ok(()) = plugins.changed() => {}
            _ = polls.tick(), if !controller.awaiting_lookup.is_empty() => controller.poll_lookups(),
            () = sleep_until(controller.work_queue.next_timer()) => {}
        }
    }
}

/// Waits for all lookups, since another Node may turn out to have a requested address too.
async fn await_first_lookups(leader: &Leader) {
    for node in leader.nodes.list() {
        let is_unheard = |now: Arc<Node>| !now.deleting && !leader.node_states.is_looked_up(&now);
        while leader.nodes.get(&node.name).is_some_and(is_unheard) {
            tokio::time::sleep(POLL).await;
        }
    }
}

impl Controller {
    fn request_changed(&mut self, Change { old, new, .. }: Change<Csr>) {
        if let Some(old) = old {
            self.close(&old.name);
        }
        if let Some((name, open)) = new.and_then(|new| Some((new.name.clone(), new.open.clone()?)))
        {
            let writing = Retry::new(Duration::from_millis(250), Duration::from_secs(60));
            let asking = Retry::new(ASKING_GAP, Duration::from_secs(3600));
            self.dependents.insert(open.request.node.clone(), &name);
            self.work_queue.push(name.clone(), true);
            self.progress
                .insert(name, Progress { open, waits: None, announced: None, writing, asking });
        }
    }

    fn close(&mut self, name: &str) {
        self.set_waiting(name, None);
        if let Some(Progress { open, .. }) = self.progress.remove(name) {
            self.dependents.remove(&open.request.node, name);
            self.remark(&open, None);
        }
    }

    fn node_changed(&mut self, Change { old, new, .. }: Change<Node>) {
        match (old, new) {
            (Some(old), Some(new)) if old.same_but_for_version(&new) => {}
            (_, Some(new)) => self.read_account(&new.name),
            (Some(old), None) => {
                self.asked.remove(&old.name);
                self.read_account(&old.name);
            }
            (None, None) => {}
        }
    }

    fn poll_lookups(&mut self) {
        let Leader { nodes, node_states, .. } = &self.leader;
        let is_heard =
            |name: &&Text| nodes.get(name).is_some_and(|it| node_states.is_looked_up(&it));
        let looked_up: Vec<Text> = self.awaiting_lookup.iter().filter(is_heard).cloned().collect();
        looked_up.iter().for_each(|name| self.read_account(name));
    }

    fn read_account(&mut self, name: &Text) {
        let Leader { nodes, node_states, .. } = &self.leader;
        let (account, is_unheard) = nodes.get(name).map_or((None, false), |node| {
            let (looked_up, claim) = (node_states.is_looked_up(&node), node_states.claim(&node));
            let machine = claim.as_ref().map(|claim| &*claim.machine);
            (Some(Account::new(&node, machine, looked_up)), !looked_up && !node.deleting)
        });
        let is_news = if is_unheard {
            self.awaiting_lookup.insert(name.clone())
        } else {
            self.awaiting_lookup.remove(name)
        };
        if self.accounts.set(name, account) || is_news {
            for request in self.dependents.get(&name.to_string()) {
                self.work_queue.push(request.clone(), false);
            }
        }
    }

    async fn round(&mut self) {
        let (config, settings, now) =
            (self.leader.config(), self.leader.settings.clone(), Instant::now());
        if std::mem::replace(&mut self.config, config.clone()).csr != config.csr {
            for name in self.progress.keys() {
                self.work_queue.push(name.clone(), false);
            }
        }
        while let Some(name) = self.work_queue.pop_timer(now) {
            self.work_queue.push(name, false);
        }
        let limits = Limits { config: &config.csr, service_cidrs: &settings.service_cidrs };
        let mut writes = Vec::new();
        for _ in 0..PER_ROUND {
            let Some(name) = self.work_queue.pop(true) else { break };
            let Some(progress) = self.progress.get(&name) else { continue };
            if progress.writing.not_before > now {
                self.work_queue.set_timer(name, progress.writing.not_before);
                continue;
            }
            let _span = tracing::info_span!("reconcile", csr = %name).entered();
            let decision = decide(&progress.open.request, &self.accounts, &limits);
            self.set_waiting(&name, None);
            match decision {
                Decision::Wait(why) => self.wait(&name, why),
                Decision::Approve => writes.push((name, None)),
                Decision::Deny(why) => writes.push((name, Some(text::printable(&why)))),
            }
        }
        PENDING.with(&[]).set(self.waiting as f64);
        let written = writes.iter().map(|(name, denial)| self.write(name, denial.as_deref()));
        for ((name, _), done) in writes.iter().zip(futures::future::join_all(written).await) {
            if done {
                self.close(name);
            } else if let Some(progress) = self.progress.get_mut(name) {
                progress.writing.postpone();
                self.work_queue.set_timer(name.clone(), progress.writing.not_before);
            }
        }
    }

    fn set_waiting(&mut self, name: &str, why: Option<Wait>) {
        let Some(progress) = self.progress.get_mut(name) else { return };
        let before = std::mem::replace(&mut progress.waits, why);
        self.waiting += usize::from(progress.waits.is_some());
        self.waiting -= usize::from(before.is_some());
        if let Some(Wait::Contested { other, .. }) = &before {
            self.dependents.remove(other, name);
        }
        if let Some(Wait::Contested { other, .. }) = &progress.waits {
            self.dependents.insert(other.clone(), name);
        }
    }

    fn wait(&mut self, name: &str, why: Wait) {
        self.set_waiting(name, Some(why.clone()));
        let Some(progress) = self.progress.get_mut(name) else { return };
        let open = progress.open.clone();
        if let (Wait::Unconfirmed(_), Some(node)) =
            (&why, self.leader.nodes.get(&open.request.node))
        {
            // The machine may have gained an address since the last lookup.
            let now = Instant::now();
            if progress.asking.not_before <= now {
                progress.asking.postpone();
                if self.asked.get(&node.name).is_none_or(|at| *at + ASKING_GAP <= now) {
                    self.asked.insert(node.name.clone(), now);
                    self.leader.node_states.ask_again(&node);
                }
            }
            self.work_queue.set_timer(name.to_owned(), progress.asking.not_before);
        }
        let is_early = self.awaiting_lookup.contains(open.request.node.as_str());
        if is_early || progress.announced.replace(why.clone()).as_ref() == Some(&why) {
            return;
        }
        let node = &open.request.node;
        let message = format!("the serving certificate of {node} waits: {why}");
        tracing::warn!(csr = name, "{}", text::printable(&message));
        self.leader.term.events.warning(
            SOURCE,
            &open.object.object_ref(&()),
            "CertificatePending",
            &message,
        );
        self.remark(&open, Some(text::printable(&format!("the request {name} waits: {why}"))));
    }

    fn remark(&self, open: &Open, remark: Option<String>) {
        if let Some(node) = self.leader.nodes.get(&open.request.node) {
            self.leader.node_states.remark(&node, "certificate", remark);
        }
    }

    /// Approves, or denies for a reason. False if it is to be tried again.
    #[tracing::instrument(name = "reconcile", skip_all, fields(csr = %name))]
    async fn write(&self, name: &str, denial: Option<&str>) -> bool {
        let Some(Progress { open, .. }) = self.progress.get(name) else { return true };
        let (decision, reason) = match denial {
            None => ("Approved", "CertificateApproved"),
            Some(_) => ("Denied", "CertificateDenied"),
        };
        let node = text::printable(&open.request.node);
        let message =
            denial.map_or_else(|| format!("every name belongs to the node {node}"), str::to_owned);
        let mut object = open.object.clone();
        object.status.get_or_insert_default().conditions.get_or_insert_default().push(
            CertificateSigningRequestCondition {
                type_: decision.into(),
                status: "True".into(),
                reason: Some(format!("{decision}ByWasmCCM")),
                message: Some(message.clone()),
                ..Default::default()
            },
        );
        let api = kube::Api::<CertificateSigningRequest>::all(self.leader.term.client.clone());
        let (events, reference) = (&self.leader.term.events, object.object_ref(&()));
        match api.replace_subresource("approval", name, &Default::default(), &object).await {
            Ok(stored) => {
                self.csrs.observe(stored.into());
                DECISIONS.with(&[&decision.to_lowercase()]).inc();
                tracing::info!(csr = name, node, decision, "{message}");
                match denial {
                    None => events.normal(SOURCE, &reference, reason, &message),
                    Some(_) => events.warning(SOURCE, &reference, reason, &message),
                }
                true
            }
            // It has changed or gone, and the watch will say how.
            Err(error) if matches!(status_code(&error), Some(404 | 409)) => false,
            Err(error) => {
                WRITE_ERRORS.with(&[]).inc();
                let message = format!("cannot write the decision: {}", describe(&error));
                tracing::warn!(csr = name, node, "{message}");
                events.warning(SOURCE, &reference, "CertificateUpdateFailed", &message);
                false
            }
        }
    }
}
