//! Decides when each Service gets a pass. Passes run side by side, and never two for one Service.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;
use wasm_ccm_base::backoff::Backoff;
use wasm_ccm_base::health::panics::joined;
use wasm_ccm_base::settings;
use wasm_ccm_base::work_queue::{WorkQueue, sleep_until};
use wasm_ccm_kube::watch::{Change, Store};

use super::members::{Members, Review};
use super::object::{self, FINALIZER, Service};
use super::orphans::Deletions;
use super::pass::{Pass, ServiceState};
use super::providers::{Job, Providers};
use super::sweeps::Sweeps;
use super::{backends, unmanaged};
use crate::leader::Leader;

const REVIEW_RETRY: Duration = Duration::from_secs(30);
const WHILE_BUSY: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Subject {
    /// By `namespace/name`.
    Service(String),
    /// The balancer of a Service that may not wait for its deletion, by that Service's UID.
    Orphan(String),
}

struct Ended {
    subject: Subject,
    memory: ServiceState,
    /// When to look again.
    delay: Option<Duration>,
}

/// The digests of the present backends, by plugin and by the labels that count.
type Digests = HashMap<(String, Option<BTreeSet<String>>), u64>;

struct Controller {
    leader: Leader,
    services: Store<Service>,
    providers: Arc<Providers>,
    members: Members,
    deletions: Deletions,
    work_queue: WorkQueue<Subject>,
    /// What must get a pass even if the backends are unchanged.
    forced: HashSet<Subject>,
    memories: HashMap<Subject, ServiceState>,
    /// What is in a pass, and whether each has become due again meanwhile.
    busy: HashMap<Subject, bool>,
    /// The shared balancers that those passes work on, each with its plugin.
    held: HashMap<Subject, Vec<(String, String)>>,
    passes: JoinSet<Ended>,
    nodes_changed: Instant,
    sweeps: Sweeps,
    /// The Services that have had no pass by the present plugins.
    unheard: HashSet<Subject>,
    /// At most one.
    reviews: JoinSet<Review>,
    review_at: Option<Instant>,
}

/// Runs for the whole term. While no balancers are made, it only says so where they are missed.
pub async fn run(leader: Leader) {
    if !leader.settings.runs(settings::Controller::Service) {
        return unmanaged::report(&leader).await;
    }
    let (current, providers) = watch::channel(Arc::default());
    let deletions = Deletions::load(&leader);
    tokio::join!(
        Providers::follow(leader.plugins.clone(), current),
        unmanaged::report(&leader),
        deletions.store(&leader),
        control(&leader, providers, deletions.clone())
    );
}

async fn control(
    leader: &Leader,
    mut providers: watch::Receiver<Arc<Providers>>,
    deletions: Deletions,
) {
    // A host without such a plugin may well lack the right to watch Services.
    if providers.wait_for(|providers| providers.any_runs()).await.is_err() {
        return;
    }
    // The watch starts in this term, so no balancer is rebuilt for a Service that the last leader let go.
    let services = object::watch_all(leader.term.client.clone());
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
    while let Err(error) = tokio::try_join!(services.refresh(), leader.nodes.refresh()) {
        tracing::warn!("load balancers wait for a current list of Services and Nodes: {error:#}");
        tokio::time::sleep(backoff.next_delay()).await;
    }
    let (mut service_changes, mut node_changes) = (services.subscribe(), leader.nodes.subscribe());
    // Each Service is due anyway, and will see these Nodes.
    while node_changes.try_recv().is_ok() {}
    let mut approvals = leader.guard.subscribe();
    let mut controller = Controller {
        leader: leader.clone(),
        services,
        providers: Arc::default(),
        members: Members::load(leader),
        deletions,
        work_queue: WorkQueue::default(),
        forced: HashSet::new(),
        memories: HashMap::new(),
        busy: HashMap::new(),
        held: HashMap::new(),
        passes: JoinSet::new(),
        nodes_changed: Instant::now(),
        sweeps: Sweeps::default(),
        unheard: HashSet::new(),
        reviews: JoinSet::new(),
        review_at: None,
    };
    controller.providers_changed(providers.borrow_and_update().clone());
    while let Ok(change) = service_changes.try_recv() {
        controller.service_changed(change);
    }
    loop {
        controller.start_passes();
        tokio::select! {
            Some(change) = service_changes.recv() => controller.service_changed(change),
            Some(Change { old, new, .. }) = node_changes.recv() => {
                if controller.sweeps.node_changed(old.as_deref(), new.as_deref(), Instant::now()) {
                    controller.nodes_changed = Instant::now();
                }
            }
            Some(ended) = controller.passes.join_next() => controller.ended(joined(ended)),
            Some(result) = controller.reviews.join_next() => controller.reviewed(joined(result)),
            Ok(()) = providers.changed() => {
                controller.providers_changed(providers.borrow_and_update().clone());
            }
            Ok(()) = approvals.changed() => controller.review_soon(),
            () = sleep_until(controller.sweeps.next()) => {
                controller.sweeps.swept(Instant::now());
                controller.review_soon();
                controller.sweep();
            }
            () = sleep_until(controller.review_at), if controller.reviews.is_empty() => {
                controller.start_review();
            }
            () = sleep_until(controller.work_queue.next_timer()) => {}
        }
    }
}

impl Controller {
    fn force(&mut self, subject: Subject, is_urgent: bool) {
        self.forced.insert(subject.clone());
        self.work_queue.push(subject, is_urgent);
    }

    fn service_changed(&mut self, Change { mut old, new, .. }: Change<Service>) {
        let is_gone = |old: &mut Arc<Service>| {
            new.as_ref().is_none_or(|new| new.intent.uid != old.intent.uid)
        };
        if let Some(gone) = old.take_if(is_gone) {
            self.memories.remove(&Subject::Service(gone.key.clone()));
            self.members.set_unwanted(&gone.key, BTreeSet::new());
            self.deletions.vanished(&gone, &self.providers);
            self.force(Subject::Orphan(gone.intent.uid.clone()), true);
            if gone.may_have_balancer() {
                self.review_soon();
            }
        }
        let Some(new) = new else { return };
        if new.wants_balancer() {
            self.deletions.cancel(&new.intent.uid);
        } else {
            self.deletions.begin(&new, &self.providers);
            self.force(Subject::Orphan(new.intent.uid.clone()), true);
        }
        if old.as_ref().is_some_and(|old| old.is_serving()) != new.is_serving() {
            self.review_soon();
        }
        // The host's own writes need no new pass, but their removal does.
        let is_news = old.is_none_or(|old| {
            let mut added = new.finalizers.iter().filter(|it| !old.has_finalizer(it));
            old.intent != new.intent
                || old.labels != new.labels
                || (old.owner.is_some() && old.owner != new.owner)
                || (old.record.is_some() && new.record.is_none())
                || old.finalizers.iter().any(|it| !new.has_finalizer(it))
                || added.any(|it| it != FINALIZER)
        });
        if is_news {
            self.force(Subject::Service(new.key.clone()), true);
        }
    }

    fn providers_changed(&mut self, providers: Arc<Providers>) {
        self.providers = providers;
        self.review_soon();
        for service in self.services.list() {
            self.unheard.insert(Subject::Service(service.key.clone()));
            self.force(Subject::Service(service.key.clone()), false);
        }
        for uid in self.deletions.uids() {
            self.force(Subject::Orphan(uid), false);
        }
    }

    fn sweep(&mut self) {
        for service in self.services.list().iter().filter(|service| service.wants_balancer()) {
            self.work_queue.push(Subject::Service(service.key.clone()), false);
        }
    }

    fn review_soon(&mut self) {
        self.review_at = Some(Instant::now());
    }

    fn start_review(&mut self) {
        self.review_at = None;
        let (members, leader) = (self.members.clone(), self.leader.clone());
        let (providers, services) = (self.providers.clone(), self.services.list());
        let has_heard_all = self.unheard.is_empty();
        self.reviews.spawn(async move {
            members.review(&leader, &providers, &services, has_heard_all).await
        });
    }

    fn reviewed(&mut self, Review { has_released, stored }: Review) {
        if let Err(error) = stored {
            tracing::warn!("cannot record which Nodes are in balancers: {error:#}");
            self.review_at.get_or_insert(Instant::now() + REVIEW_RETRY);
        }
        if has_released {
            self.sweep();
        }
    }

    fn heard(&mut self, subject: &Subject) {
        if self.unheard.remove(subject) && self.unheard.is_empty() {
            self.review_soon();
        }
    }

    fn start_passes(&mut self) {
        while let Some(subject) = self.work_queue.pop_timer(Instant::now()) {
            self.force(subject, false);
        }
        let mut digests = Digests::new();
        while self.passes.len() < self.leader.settings.concurrent_service_syncs
            && let Some(subject) = self.work_queue.pop(true)
        {
            if let Some(is_due_again) = self.busy.get_mut(&subject) {
                *is_due_again = true;
                continue;
            }
            let is_forced = self.forced.remove(&subject);
            match &subject {
                Subject::Service(key) if is_forced || self.has_news(key, &mut digests) => {
                    self.start_pass(key);
                }
                Subject::Service(_) => {}
                Subject::Orphan(uid) => self.start_clean_up(uid),
            }
        }
    }

    /// Whether the Nodes have changed in a way that this Service's balancer can tell.
    fn has_news(&self, key: &str, digests: &mut Digests) -> bool {
        let Some(service) = self.services.get(key) else { return false };
        let Job::Ensure(provider) = self.providers.job(&service) else { return false };
        let Some(memory) = self.memories.get(&Subject::Service(key.to_owned())) else {
            return true;
        };
        let labels = &memory.node_labels;
        let digest =
            digests.entry((provider.name().to_owned(), labels.clone())).or_insert_with(|| {
                backends::digest(
                    &self.members.backends(provider, &self.leader.nodes.list()),
                    labels.as_ref(),
                )
            });
        let may_leave = &self.members.may_leave(provider, key) | &memory.explained;
        memory.digest != Some(*digest) || !may_leave.is_subset(&memory.offered)
    }

    /// Marks a subject as busy, or puts it off while another pass works on its balancer.
    fn begin(&mut self, subject: &Subject, service: &Service) -> bool {
        let balancers = self.providers.shared_balancers(service);
        if self.held.values().flatten().any(|held| balancers.contains(held)) {
            self.work_queue.set_timer(subject.clone(), Instant::now() + WHILE_BUSY);
            return false;
        }
        self.busy.insert(subject.clone(), false);
        self.held.insert(subject.clone(), balancers);
        true
    }

    fn start_pass(&mut self, key: &str) {
        let subject = Subject::Service(key.to_owned());
        let service = self.services.get(key);
        let service = match service.as_ref().map(|it| (it, self.providers.job_now(it))) {
            None | Some((_, Ok(Job::Ignore))) => {
                self.memories.remove(&subject);
                return self.heard(&subject);
            }
            Some((_, Err(until))) => return self.work_queue.set_timer(subject, until),
            // It wants a balancer again, and what is being deleted has the same names.
            Some((it, _)) if self.busy.contains_key(&Subject::Orphan(it.intent.uid.clone())) => {
                return self.work_queue.set_timer(subject, Instant::now() + WHILE_BUSY);
            }
            Some((service, _)) => service.clone(),
        };
        let not_before = self.memories.get(&subject).and_then(|memory| memory.not_before);
        if let Some(time) = not_before.filter(|time| *time > Instant::now()) {
            return self.work_queue.set_timer(subject, time);
        }
        if !self.begin(&subject, &service) {
            return;
        }
        let mut pass = Pass {
            leader: self.leader.clone(),
            services: self.services.clone(),
            members: self.members.clone(),
            deletions: self.deletions.clone(),
            service,
            nodes_changed: self.nodes_changed,
            memory: self.memories.remove(&subject).unwrap_or_default(),
        };
        let providers = self.providers.clone();
        self.passes.spawn(async move {
            let delay = pass.run(&providers).await;
            let is_same = |it: Arc<Service>| it.intent.uid == pass.service.intent.uid;
            let exists = pass.services.get(&pass.service.key).is_some_and(is_same);
            Ended { subject, memory: pass.memory, delay: if exists { delay } else { None } }
        });
    }

    fn start_clean_up(&mut self, uid: &str) {
        let subject = Subject::Orphan(uid.to_owned());
        let mut memory = self.memories.remove(&subject).unwrap_or_default();
        let Some(orphan) = self.deletions.get(uid) else { return };
        let live = self.services.get(&orphan.key).filter(|service| service.intent.uid == uid);
        if live.is_some_and(|it| {
            it.wants_balancer() || !matches!(self.providers.job(&it), Job::Ignore)
        }) {
            return;
        }
        // That pass may still be building what this one would find missing.
        if self.busy.contains_key(&Subject::Service(orphan.key.clone())) {
            self.memories.insert(subject.clone(), memory);
            return self.work_queue.set_timer(subject, Instant::now() + WHILE_BUSY);
        }
        if !self.begin(&subject, &orphan) {
            self.memories.insert(subject, memory);
            return;
        }
        let (deletions, leader) = (self.deletions.clone(), self.leader.clone());
        let (providers, services) = (self.providers.clone(), self.services.list());
        self.passes.spawn(async move {
            let delay = deletions
                .clean_up(&leader, &providers, &orphan, &services, &mut memory.backoff)
                .await;
            Ended { subject, memory, delay }
        });
    }

    fn ended(&mut self, Ended { subject, memory, delay }: Ended) {
        self.held.remove(&subject);
        let is_due_again = self.busy.remove(&subject) == Some(true);
        if is_due_again || !memory.explained.is_subset(&memory.offered) {
            self.work_queue.push(subject.clone(), true);
        }
        // If it was forced meanwhile, this pass may have used older plugins.
        if !self.forced.contains(&subject) {
            self.heard(&subject);
        }
        let Some(delay) = delay else { return };
        if let Subject::Service(key) = &subject
            && self.members.set_unwanted(key, &memory.unwanted - &memory.explained)
        {
            self.review_soon();
            // Another Service may have had these Nodes reviewed already.
            self.work_queue.push(subject.clone(), false);
        }
        self.work_queue.set_timer(subject.clone(), Instant::now() + delay);
        self.memories.insert(subject, memory);
    }
}
