//! Looks at the open requests again whenever one of them, a Node or a provider's answer changes.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use k8s_openapi::api::certificates::v1::{
    CertificateSigningRequest, CertificateSigningRequestCondition,
};
use kube::Resource;
use serde::Deserialize;
use tokio::time::Instant;

use super::decision::{Account, Decision, Limits, Wait, decide};
use super::request::Request;
use crate::agenda::sleep_until;
use crate::backoff::Backoff;
use crate::cluster::client::{describe, status_code};
use crate::cluster::watch::{self, Change, Query, Store, Watched};
use crate::leader::Leader;
use crate::metrics::{self, CounterVec, GaugeVec};
use crate::node::Node;
use crate::text;

const SOURCE: &str = "node-csr-approval";
const PATH: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const SIGNER: &str = "kubernetes.io/kubelet-serving";

/// Decisions are written in small rounds, so that none is old when it lands.
const WRITES_PER_ROUND: usize = 32;
/// Between rounds, so that a busy cluster does not keep the requests that wait under review.
const REST: Duration = Duration::from_millis(100);
/// Nothing announces that providers have failed to find a Node, so what waits is also looked at
/// again by the clock: soon while its providers have yet to answer, else later.
const SOON: Duration = Duration::from_secs(1);
const LATER: Duration = Duration::from_secs(30);
/// How long a new leader waits for the providers to speak of every Node before it decides anything.
const FIRST_ANSWERS: Duration = Duration::from_secs(30);
/// However many requests a kubelet makes, its provider is asked no more often for them.
const ASKING_GAP: Duration = Duration::from_secs(5);

static DECISIONS: LazyLock<CounterVec> = LazyLock::new(|| {
    metrics::counter(
        "wasm_ccm_csr_decisions_total",
        "Kubelet certificate requests decided.",
        &["decision"],
    )
});
static WRITE_ERRORS: LazyLock<CounterVec> = LazyLock::new(|| {
    metrics::counter("wasm_ccm_csr_write_errors_total", "Decisions that could not be written.", &[])
});
static PENDING: LazyLock<GaugeVec> = LazyLock::new(|| {
    metrics::gauge("wasm_ccm_csr_pending", "Kubelet certificate requests that wait.", &[])
});

#[derive(Deserialize)]
#[serde(from = "CertificateSigningRequest")]
struct Csr {
    name: String,
    resource_version: String,
    /// While it is undecided, if a node made it.
    open: Option<Arc<Open>>,
}

struct Open {
    /// Whole, since an approval is an update and the Talos CCM's role may not `get`.
    object: CertificateSigningRequest,
    request: Request,
}

impl From<CertificateSigningRequest> for Csr {
    fn from(object: CertificateSigningRequest) -> Self {
        let name = object.metadata.name.clone().unwrap_or_default();
        let resource_version = object.metadata.resource_version.clone().unwrap_or_default();
        let mut conditions =
            object.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let is_ours = object.spec.signer_name == SIGNER
            && !conditions.any(|it| matches!(it.type_.as_str(), "Approved" | "Denied" | "Failed"));
        let request = is_ours.then(|| Request::read(&object.spec)).flatten();
        Self {
            name,
            resource_version,
            open: request.map(|request| Arc::new(Open { object, request })),
        }
    }
}

impl Watched for Csr {
    fn key(&self) -> &str {
        &self.name
    }

    fn resource_version(&self) -> &str {
        &self.resource_version
    }
}

/// What has been done about one open request.
struct Progress {
    open: Arc<Open>,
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
    csrs: Store<Csr>,
    /// By the request's name.
    progress: HashMap<String, Progress>,
    /// When each Node's provider was last asked again.
    asked: HashMap<String, Instant>,
    wake_at: Option<Instant>,
}

/// Runs for the whole term.
pub async fn run(leader: Leader) {
    let field_selector = Some(format!("spec.signerName={SIGNER}"));
    let query = Query { path: PATH.into(), label_selector: None, field_selector };
    let csrs = watch::watch::<Csr>(leader.term.client.clone(), query, None);
    let _ = tokio::time::timeout(FIRST_ANSWERS, hear_of_every_node(&leader)).await;
    let (mut requests, mut nodes) = (csrs.subscribe(), leader.nodes.subscribe());
    let (mut claims, mut config) = (leader.knowledge.subscribe(), leader.plugins.clone());
    let (progress, asked) = Default::default();
    let mut controller = Controller { leader, csrs, progress, asked, wake_at: None };
    loop {
        tokio::select! {
            Some(change) = requests.recv() => controller.request_changed(change),
            Some(change) = nodes.recv() => if is_heartbeat(&change) { continue },
            Some(_) = claims.recv() => {}
            Ok(()) = config.changed() => {}
            () = sleep_until(controller.wake_at) => {}
        }
        while let Ok(change) = requests.try_recv() {
            controller.request_changed(change);
        }
        while nodes.try_recv().is_ok() || claims.try_recv().is_ok() {}
        controller.round().await;
    }
}

/// Until then, an unpublished address of one Node could pass as another's alone.
async fn hear_of_every_node(leader: &Leader) {
    for node in leader.nodes.list() {
        let is_unheard = |now: Arc<Node>| !now.deleting && !leader.knowledge.has_heard(&now);
        while leader.nodes.get(&node.name).is_some_and(is_unheard) {
            tokio::time::sleep(REST).await;
        }
    }
}

fn is_heartbeat(Change { old, new }: &Change<Node>) -> bool {
    old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| old.same_but_for_version(new))
}

impl Controller {
    fn request_changed(&mut self, Change { old, new }: Change<Csr>) {
        if let Some(progress) = old.and_then(|old| self.progress.remove(&old.name)) {
            self.remark(&progress.open, None);
        }
        if let Some((name, open)) = new.and_then(|new| Some((new.name.clone(), new.open.clone()?)))
        {
            let writing = Retry::new(Duration::from_millis(250), Duration::from_secs(60));
            let asking = Retry::new(ASKING_GAP, Duration::from_secs(3600));
            self.progress.insert(name, Progress { open, announced: None, writing, asking });
        }
    }

    async fn round(&mut self) {
        let began = Instant::now();
        self.wake_at = None;
        self.asked.retain(|_, at| at.elapsed() < ASKING_GAP);
        let (mut writes, mut waiting) = (Vec::new(), 0);
        for (name, decision) in self.decisions(began) {
            match decision {
                Decision::Wait(why) => {
                    waiting += 1;
                    self.wait(&name, why);
                }
                Decision::Approve => writes.push((name, None)),
                Decision::Deny(why) => writes.push((name, Some(text::printable(&why)))),
            }
        }
        PENDING.with(&[]).set(waiting.into());
        let more = writes.len() > WRITES_PER_ROUND;
        writes.truncate(WRITES_PER_ROUND);
        let written = writes.iter().map(|(name, denial)| self.write(name, denial.as_deref()));
        for ((name, _), done) in writes.iter().zip(futures::future::join_all(written).await) {
            if done {
                self.progress.remove(name).inspect(|progress| self.remark(&progress.open, None));
            } else if let Some(progress) = self.progress.get_mut(name) {
                progress.writing.postpone();
            }
        }
        let retries = self.progress.values().map(|progress| progress.writing.not_before);
        let retry_at = if more { Some(began) } else { retries.filter(|at| *at > began).min() };
        self.wake_at = self.wake_at.into_iter().chain(retry_at).min();
        if !more {
            tokio::time::sleep(REST).await;
        }
    }

    /// Of every open request that is not waiting to retry a write.
    fn decisions(&self, now: Instant) -> Vec<(String, Decision)> {
        let Leader { nodes, knowledge, settings, .. } = &self.leader;
        let account = |node: &Node| {
            let claim = knowledge.claim(node);
            Account::new(
                node,
                claim.as_ref().map(|claim| &*claim.machine),
                knowledge.has_heard(node),
            )
        };
        let config = self.leader.config();
        let limits = Limits { config: &config.csr, service_cidrs: &settings.service_cidrs };
        let accounts = OnceCell::<Vec<Account>>::new();
        let everyone = || {
            accounts.get_or_init(|| nodes.list().iter().map(|it| account(it)).collect()).as_slice()
        };
        let due = self.progress.iter().filter(|(_, it)| it.writing.not_before <= now);
        due.map(|(name, Progress { open, .. })| {
            let own = nodes.get(&open.request.node).map(|node| account(&node));
            (name.clone(), decide(&open.request, own.as_ref(), everyone, &limits))
        })
        .collect()
    }

    fn wait(&mut self, name: &str, why: Wait) {
        let Some(progress) = self.progress.get_mut(name) else { return };
        let open = progress.open.clone();
        let node = self.leader.nodes.get(&open.request.node);
        if let (Wait::Unconfirmed(_), Some(node)) = (&why, &node) {
            // The machine may have a new address since the provider last spoke of it.
            let now = Instant::now();
            if progress.asking.not_before <= now {
                progress.asking.postpone();
                self.asked.entry(node.name.to_string()).or_insert_with(|| {
                    self.leader.knowledge.ask_again(node);
                    now
                });
            }
            self.wake_at = self.wake_at.into_iter().chain([progress.asking.not_before]).min();
        }
        let is_early = node.is_some_and(|node| !self.leader.knowledge.has_heard(&node));
        let again = Instant::now() + if is_early { SOON } else { LATER };
        self.wake_at = self.wake_at.into_iter().chain([again]).min();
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
            self.leader.knowledge.remark(&node, "certificate", remark);
        }
    }

    /// Approves, or denies for a reason. False if it is to be tried again.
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

impl Drop for Controller {
    /// A standby does not know what waits.
    fn drop(&mut self) {
        PENDING.remove(&[]);
    }
}
