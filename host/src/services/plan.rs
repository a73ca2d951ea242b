//! What the controller would do to each Service, found by stopping its plugin at the first write.

use std::sync::Arc;

use anyhow::Context;
use futures::StreamExt;
use parking_lot::Mutex;

use super::object::{self, Service};
use super::providers::{Call, Job, Provider, Providers};
use super::status::Balancer;
use crate::endpoints::Access;
use crate::node::Node;
use crate::plugins::set::PluginSet;
use crate::sandbox::contract::{Ensured, Failure, Progress};

const CALLS_AT_ONCE: usize = 4;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ServicePlan {
    /// `namespace/name`.
    pub service: String,
    pub plugins: Vec<String>,
    /// What would happen next. A plugin's later writes cannot be known.
    pub changes: Vec<String>,
    pub warnings: Vec<String>,
    /// Why the Service would make no progress.
    pub problem: Option<String>,
}

impl ServicePlan {
    pub fn summary(&self) -> String {
        let is_settled = self.changes.is_empty() && self.problem.is_none();
        let parts = self.changes.iter().map(|change| format!("would {change}"));
        let parts = parts
            .chain(is_settled.then(|| "up to date".to_owned()))
            .chain(self.problem.iter().map(|problem| format!("blocked: {problem}")))
            .chain(self.warnings.iter().map(|warning| format!("warning: {warning}")));
        parts.collect::<Vec<_>>().join("; ")
    }
}

/// One entry for each Service that is some plugin's business. Writes nothing.
pub async fn all(
    client: &kube::Client,
    plugins: &PluginSet,
    nodes: &[Arc<Node>],
) -> anyhow::Result<Vec<ServicePlan>> {
    let providers = Providers::load(plugins, &Providers::default()).await;
    if !providers.any_runs() {
        return Ok(Vec::new());
    }
    let services = object::watch_all(client.clone());
    services.refresh().await.context("cannot list Services")?;
    let services = services.list();
    let plans: Vec<_> =
        services.iter().map(|service| one(client, &providers, service, nodes)).collect();
    let plans: Vec<_> = futures::stream::iter(plans).buffered(CALLS_AT_ONCE).collect().await;
    Ok(plans.into_iter().flatten().collect())
}

async fn one(
    client: &kube::Client,
    providers: &Providers,
    service: &Service,
    nodes: &[Arc<Node>],
) -> Option<ServicePlan> {
    let mut plan = ServicePlan { service: service.key.clone(), ..ServicePlan::default() };
    let writes = Arc::new(Mutex::new(Vec::new()));
    let call = Call { client, service, nodes, access: Access::DryRun(writes.clone()) };
    let result = match providers.job(service) {
        Job::Ignore => return None,
        Job::Wait(why) => Err(Failure::permanent(why)),
        Job::Ensure(provider) => plan.ensure(provider, call).await,
        Job::Delete(providers) => plan.delete(&providers, call).await,
    };
    let writes = std::mem::take(&mut *writes.lock());
    if writes.is_empty() {
        plan.problem = result.err().map(|failure| failure.message);
    } else {
        let verb = if service.wants_balancer() { "create or change" } else { "delete" };
        plan.changes = vec![format!("{verb} its balancer, starting with {}", writes.join(", "))];
    }
    Some(plan)
}

impl ServicePlan {
    async fn ensure(&mut self, provider: &Provider, call: Call<'_>) -> Result<(), Failure> {
        self.plugins.push(provider.name().to_owned());
        let service = call.service;
        match provider.ensure(call).await? {
            Ensured::Pending(pending) => self.changes.push(format!("wait: {}", pending.detail)),
            Ensured::NotMine(why) => {
                self.warnings.push(format!("left to another controller: {why}"))
            }
            Ensured::Ready(balancer) => {
                let Balancer { ingress, warnings } = Balancer::check(balancer)?;
                if ingress != service.ingress {
                    let shown = ingress.iter().flat_map(|it| it.ip.iter().chain(&it.hostname));
                    self.changes
                        .push(format!("show the addresses {:?}", shown.collect::<Vec<_>>()));
                }
                self.warnings.extend(warnings.into_iter().map(|warning| warning.message));
            }
        }
        Ok(())
    }

    async fn delete(&mut self, providers: &[&Provider], call: Call<'_>) -> Result<(), Failure> {
        self.plugins.extend(providers.iter().map(|provider| provider.name().to_owned()));
        for provider in providers {
            if let Progress::Pending(pending) = provider.delete(call.clone()).await? {
                self.changes.push(format!("wait: {}", pending.detail));
                return Ok(());
            }
        }
        self.changes.push("remove the finalizer, since no balancer is left".to_owned());
        Ok(())
    }
}
