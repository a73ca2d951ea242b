//! Decides when each Service gets a pass. Passes run side by side, and never two for one Service.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::backends;
use super::object::{self, FINALIZER, Service};
use super::pass::{Memory, Pass};
use super::providers::{Job, Providers};
use crate::agenda::{Agenda, sleep_until};
use crate::backoff::Backoff;
use crate::cluster::watch::{Change, Store};
use crate::leader::Leader;

struct Controller {
    leader: Leader,
    services: Store<Service>,
    providers: Arc<Providers>,
    agenda: Agenda<String>,
    memories: HashMap<String, Memory>,
    /// The Services that are in a pass, and whether each has become due again meanwhile.
    busy: HashMap<String, bool>,
    passes: JoinSet<(Pass, Option<Duration>)>,
    nodes_changed: Instant,
    /// When every balancer hears of the latest changes to Nodes.
    sweep_at: Option<Instant>,
}

/// Runs for the whole term.
pub async fn run(leader: Leader) {
    let (current, providers) = watch::channel(Arc::default());
    tokio::join!(Providers::follow(leader.plugins.clone(), current), control(leader, providers));
}

async fn control(leader: Leader, mut providers: watch::Receiver<Arc<Providers>>) {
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
    let mut controller = Controller {
        providers: providers.borrow_and_update().clone(),
        agenda: Agenda::default(),
        memories: HashMap::new(),
        busy: HashMap::new(),
        passes: JoinSet::new(),
        nodes_changed: Instant::now(),
        sweep_at: None,
        leader,
        services,
    };
    loop {
        controller.start_passes();
        tokio::select! {
            Some(change) = service_changes.recv() => controller.service_changed(change),
            Some(Change { old, new }) = node_changes.recv() => {
                if let Some(delay) = backends::urgency(old.as_deref(), new.as_deref()) {
                    controller.sweep_within(delay);
                }
            }
            Some(ended) = controller.passes.join_next() => match ended {
                Ok((pass, delay)) => controller.ended(pass, delay),
                Err(error) => std::panic::resume_unwind(error.into_panic()),
            },
            Ok(()) = providers.changed() => {
                controller.providers = providers.borrow_and_update().clone();
                controller.sweep();
            }
            () = sleep_until(controller.sweep_at) => controller.sweep(),
            () = sleep_until(controller.agenda.next_timer()) => {}
        }
    }
}

impl Controller {
    fn service_changed(&mut self, Change { old, new }: Change<Service>) {
        let Some(new) = new else {
            if let Some(old) = old {
                self.memories.remove(&old.key);
            }
            return;
        };
        // What a pass adds is no news, but that somebody took it away is.
        let is_news = old.is_none_or(|old| {
            old.wish != new.wish
                || (old.owner.is_some() && old.owner != new.owner)
                || (old.has_finalizer(FINALIZER) && !new.has_finalizer(FINALIZER))
        });
        if is_news {
            self.agenda.push(new.key.clone(), true);
        }
    }

    fn sweep_within(&mut self, delay: Duration) {
        self.nodes_changed = Instant::now();
        let at = self.nodes_changed + delay;
        self.sweep_at = Some(self.sweep_at.map_or(at, |earlier| earlier.min(at)));
    }

    fn sweep(&mut self) {
        self.sweep_at = None;
        for service in self.services.list() {
            self.agenda.push(service.key.clone(), false);
        }
    }

    fn start_passes(&mut self) {
        while let Some(key) = self.agenda.pop_timer(Instant::now()) {
            self.agenda.push(key, false);
        }
        while self.passes.len() < self.leader.settings.concurrent_service_syncs
            && let Some(key) = self.agenda.pop(true)
        {
            if let Some(is_due_again) = self.busy.get_mut(&key) {
                *is_due_again = true;
                continue;
            }
            let memory = self.memories.remove(&key).unwrap_or_default();
            let Some(service) = self.services.get(&key) else { continue };
            if matches!(self.providers.job(&service), Job::Ignore) {
                continue;
            }
            self.busy.insert(key, false);
            let (leader, services) = (self.leader.clone(), self.services.clone());
            let mut pass =
                Pass { leader, services, service, nodes_changed: self.nodes_changed, memory };
            let providers = self.providers.clone();
            self.passes.spawn(async move {
                let delay = pass.run(&providers).await;
                (pass, delay)
            });
        }
    }

    fn ended(&mut self, Pass { service, memory, .. }: Pass, delay: Option<Duration>) {
        let key = &service.key;
        if self.busy.remove(key) == Some(true) {
            self.agenda.push(key.clone(), true);
        }
        if let Some(delay) = delay.filter(|_| self.services.get(key).is_some()) {
            self.agenda.set_timer(key.clone(), Instant::now() + delay);
            self.memories.insert(key.clone(), memory);
        }
    }
}
