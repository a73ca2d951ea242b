//! One pass over one Service: claim it, call its plugin, and show the result.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use kube::api::{Patch, PatchParams};
use kube::core::Request;
use serde_json::Value;
use tokio::time::Instant;

use super::metrics;
use super::object::{Ingress, Service, Wish};
use super::providers::{Call, Job, Provider, Providers};
use super::status::{self, Balancer, Condition};
use crate::backoff::Backoff;
use crate::cluster::client::{describe, status_code};
use crate::cluster::watch::Store;
use crate::endpoints::Access;
use crate::leader::Leader;
use crate::node::Node;
use crate::sandbox::contract::{Ensured, Failure, Pending, Progress};

const SOURCE: &str = "service-controller";
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// What one pass tells the next. It only spaces out retries and Events, so it may be lost.
pub struct Memory {
    backoff: Backoff,
    /// What the last Event about starting work was for.
    announced: Option<Wish>,
    /// What the balancer last matched, with a digest of its backends.
    ensured: Option<(Wish, u64)>,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            backoff: Backoff::new(Duration::from_secs(5), LONGEST_WAIT),
            announced: None,
            ensured: None,
        }
    }
}

enum Halt {
    Pending(Pending),
    /// With the reason for the Event.
    Failed(&'static str, Failure),
    /// The Service changed meanwhile.
    Outdated,
}

pub struct Pass {
    pub leader: Leader,
    pub services: Store<Service>,
    pub service: Arc<Service>,
    pub nodes_changed: Instant,
    pub memory: Memory,
}

impl Pass {
    /// Returns when to look at the Service again, if it does not change before.
    pub async fn run(&mut self, providers: &Providers) -> Option<Duration> {
        let resync = self.leader.settings.service_resync;
        let nodes = self.leader.nodes.list();
        let (result, failed) = match providers.job(&self.service) {
            Job::Ignore => return None,
            Job::Ensure(provider) => (self.ensure(provider, &nodes).await, "SyncFailed"),
            Job::Delete(providers) => (self.delete(&providers, &nodes).await, "DeleteFailed"),
            Job::Wait(why) => (self.wait(&why).await, "PluginMissing"),
        };
        let (condition, delay) = match result {
            Ok(outcome) => {
                metrics::synced(outcome);
                self.memory.backoff.reset();
                // Jitter spreads out what began together when the host started.
                return Some(resync.mul_f64(1.0 - fastrand::f64() / 10.0));
            }
            Err(Halt::Outdated) => return Some(self.memory.backoff.next_delay()),
            Err(Halt::Pending(Pending { detail, retry_after_ms })) => {
                metrics::synced("pending");
                let delay = Duration::from_millis(retry_after_ms.into());
                (
                    Condition::not_ready("InProgress", &detail),
                    delay.clamp(Duration::from_secs(1), LONGEST_WAIT),
                )
            }
            Err(Halt::Failed(reason, Failure { message, retry_after_ms, .. })) => {
                metrics::synced("failed");
                self.warn(reason, &message);
                let asked = Duration::from_millis(retry_after_ms.unwrap_or(0).into());
                let delay =
                    self.memory.backoff.next_delay().max(asked.min(Duration::from_secs(3600)));
                (Condition::not_ready(failed, &message), delay)
            }
        };
        if let Err(Halt::Failed(_, failure)) = self.report(Some(&condition), None).await {
            tracing::warn!(service = self.service.key, "{}", failure.message);
        }
        Some(delay)
    }

    async fn ensure(
        &mut self,
        provider: &Provider,
        nodes: &[Arc<Node>],
    ) -> Result<&'static str, Halt> {
        if let Some(patch) = status::claim(&self.service, &provider.owner(&self.service)) {
            self.service = self.write(patch).await?;
        }
        let (began, backends) = (Instant::now(), digest(provider.backends(nodes)));
        let known = self.memory.ensured.as_ref().filter(|(wish, _)| *wish == self.service.wish);
        let (is_new, is_update) = (known.is_none(), known.is_some_and(|(_, old)| *old != backends));
        self.announce("EnsuringLoadBalancer", "Ensuring the load balancer");

        let result = match provider.ensure(self.call(nodes)).await {
            Ok(Ensured::Ready(balancer)) => Balancer::check(balancer),
            Ok(Ensured::Pending(pending)) => return Err(Halt::Pending(pending)),
            Ok(Ensured::NotMine(why)) => {
                tracing::debug!(service = self.service.key, "left to another controller: {why}");
                return self.report(None, None).await.map(|_| "not-mine");
            }
            Err(failure) => Err(failure),
        };
        if is_update {
            metrics::backends_updated(self.nodes_changed, began, result.is_err());
        }
        let reason = if is_update { "UpdateLoadBalancerFailed" } else { "SyncLoadBalancerFailed" };
        let balancer = result.map_err(|failure| blame(provider, reason, failure))?;
        let has_changed = self.report(Some(&balancer.condition()), Some(&balancer.ingress)).await?;
        self.memory.ensured = Some((self.service.wish.clone(), backends));
        if is_update {
            self.tell("UpdatedLoadBalancer", "Updated the load balancer's backends");
        } else if is_new || has_changed {
            self.tell("EnsuredLoadBalancer", "Ensured the load balancer");
        } else {
            return Ok("ready");
        }
        if provider.backends(nodes).next().is_none() {
            self.warn("UnAvailableLoadBalancer", "No Node can be a backend");
        }
        balancer.warnings.iter().for_each(|warning| self.warn(&warning.reason, &warning.message));
        Ok("ready")
    }

    async fn delete(
        &mut self,
        providers: &[&Provider],
        nodes: &[Arc<Node>],
    ) -> Result<&'static str, Halt> {
        self.memory.ensured = None;
        self.announce("DeletingLoadBalancer", "Deleting the load balancer");
        for provider in providers {
            match provider.delete(self.call(nodes)).await {
                Ok(Progress::Done) => {}
                Ok(Progress::Pending(pending)) => return Err(Halt::Pending(pending)),
                Err(failure) => return Err(blame(provider, "DeleteLoadBalancerFailed", failure)),
            }
        }
        let inherited: Vec<_> = providers.iter().flat_map(|it| it.inherited_finalizers()).collect();
        self.write(status::release(&*self.latest()?, &inherited)).await?;
        self.tell("DeletedLoadBalancer", "Deleted the load balancer");
        self.memory.announced = None;
        Ok("deleted")
    }

    async fn wait(&self, why: &str) -> Result<&'static str, Halt> {
        if self.report(Some(&Condition::not_ready("PluginMissing", why)), None).await? {
            self.warn("SyncLoadBalancerFailed", why);
        }
        Ok("waiting")
    }

    fn call<'a>(&'a self, nodes: &'a [Arc<Node>]) -> Call<'a> {
        let term = &self.leader.term;
        Call {
            client: &term.client,
            service: &self.service,
            nodes,
            access: Access::Write(term.fence.clone()),
        }
    }

    /// The Service as it is now, if it still asks for what this pass has worked on.
    fn latest(&self) -> Result<Arc<Service>, Halt> {
        let latest = self.services.get(&self.service.key);
        latest
            .filter(|it| it.wish == self.service.wish && it.owner == self.service.owner)
            .ok_or(Halt::Outdated)
    }

    /// Says whether anything had to be written.
    async fn report(
        &self,
        condition: Option<&Condition>,
        ingress: Option<&[Ingress]>,
    ) -> Result<bool, Halt> {
        let now = format!("{:.0}", jiff::Timestamp::now());
        match status::report(&*self.latest()?, condition, ingress, &now) {
            Some(patch) => self.write(patch).await.map(|_| true),
            None => Ok(false),
        }
    }

    /// Through `services/status`, which is all that a cloud-controller-manager's role allows.
    async fn write(&self, patch: Value) -> Result<Arc<Service>, Halt> {
        let Wish { namespace, name, .. } = &self.service.wish;
        let request = Request::new(format!("/api/v1/namespaces/{namespace}/services"))
            .patch_subresource("status", name, &PatchParams::default(), &Patch::Merge(patch))
            .map_err(kube::Error::BuildRequest);
        match async { self.leader.term.client.request::<Service>(request?).await }.await {
            Ok(service) => {
                self.services.observe(service.clone());
                Ok(Arc::new(service))
            }
            Err(error) if matches!(status_code(&error), Some(404 | 409)) => Err(Halt::Outdated),
            Err(error) => {
                let message = format!("cannot patch services/status: {}", describe(&error));
                Err(Halt::Failed("SyncLoadBalancerFailed", Failure::retryable(message)))
            }
        }
    }

    /// Once for each change of the Service, however many passes the work takes.
    fn announce(&mut self, reason: &str, message: &str) {
        if self.memory.announced.as_ref() != Some(&self.service.wish) {
            self.memory.announced = Some(self.service.wish.clone());
            self.tell(reason, message);
        }
    }

    fn tell(&self, reason: &str, message: &str) {
        tracing::info!(service = self.service.key, "{message}");
        self.leader.term.events.normal(SOURCE, &self.service.reference(), reason, message);
    }

    fn warn(&self, reason: &str, message: &str) {
        tracing::warn!(service = self.service.key, reason, "{message}");
        self.leader.term.events.warning(SOURCE, &self.service.reference(), reason, message);
    }
}

fn blame(provider: &Provider, reason: &'static str, failure: Failure) -> Halt {
    let message = format!("plugin {}: {}", provider.name(), failure.message);
    Halt::Failed(reason, Failure { message, ..failure })
}

fn digest<'a>(backends: impl Iterator<Item = &'a Arc<Node>>) -> u64 {
    let mut hasher = DefaultHasher::new();
    backends.for_each(|node| (&node.name, &node.provider_id).hash(&mut hasher));
    hasher.finish()
}
