//! The plugins that make balancers, and the calls to them.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OnceCell, watch};

use super::object::{Owner, Service};
use super::scope::{self, Offer};
use super::{backends, cluster_id};
use crate::config::grant::Role;
use crate::endpoints::Access;
use crate::node::Node;
use crate::plugins::set::{Entry, PluginSet, Running};
use crate::sandbox::contract::{self, Ensured, Failure, FailureKind, Needs, Progress};

/// How long until a plugin that could not state its needs is asked again.
const NEEDS_RETRY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Providers {
    offers: Vec<Offer>,
    /// One for each offer; `None` where the plugin does not run.
    running: Vec<Option<Provider>>,
    /// Whether some running plugin could not state its needs.
    is_partial: bool,
}

#[derive(Clone)]
pub struct Provider {
    entry: Entry,
    version: Arc<Running>,
    needs: Needs,
    /// Read once, so that deleting the ConfigMap does not give a running cluster a new identity.
    cluster_id: Arc<OnceCell<String>>,
}

/// [`scope::Task`], with the plugins themselves.
pub enum Job<'a> {
    Ignore,
    Ensure(&'a Provider),
    Delete(Vec<&'a Provider>),
    Wait(String),
}

impl Providers {
    /// Asks each version for its needs, unless `known` has them.
    pub async fn load(plugins: &PluginSet, known: &Providers) -> Self {
        let mut providers = Self::default();
        for entry in plugins.with_role(Role::LoadBalancers) {
            let provider = Provider::load(entry, known).await.unwrap_or_else(|failure| {
                tracing::warn!(plugin = %entry.name, "it cannot make balancers: {}", failure.message);
                providers.is_partial = true;
                None
            });
            let needs = provider.as_ref().map(|provider| &provider.needs);
            if needs.is_some_and(|needs| !needs.enabled) {
                continue;
            }
            let classes = needs.iter().flat_map(|needs| &needs.classes);
            providers.offers.push(Offer {
                plugin: entry.name.to_string(),
                product: provider.as_ref().map(Provider::product),
                classes: classes.chain(&entry.manifest.load_balancer_classes).cloned().collect(),
                finalizers: needs.map(|needs| needs.finalizers.clone()).unwrap_or_default(),
            });
            providers.running.push(provider);
        }
        providers
    }

    /// Keeps `current` up to date, for ever.
    pub async fn follow(
        mut plugins: watch::Receiver<Arc<PluginSet>>,
        current: watch::Sender<Arc<Providers>>,
    ) {
        loop {
            let (set, known) = (plugins.borrow_and_update().clone(), current.borrow().clone());
            let loaded = Self::load(&set, &known).await;
            let is_partial = loaded.is_partial;
            if !loaded.is_same_as(&known) {
                current.send_replace(Arc::new(loaded));
            }
            tokio::select! {
                Ok(()) = plugins.changed() => {}
                () = tokio::time::sleep(NEEDS_RETRY), if is_partial => {}
                else => std::future::pending().await,
            }
        }
    }

    /// A change to a labeling policy is no reason to visit every balancer.
    fn is_same_as(&self, other: &Providers) -> bool {
        let versions = |providers: &Providers| -> Vec<_> {
            providers
                .all()
                .map(|it| (it.version.id, it.entry.manifest.clone(), it.entry.grant.clone()))
                .collect()
        };
        self.offers == other.offers && versions(self) == versions(other)
    }

    fn all(&self) -> impl Iterator<Item = &Provider> {
        self.running.iter().flatten()
    }

    pub fn any_runs(&self) -> bool {
        self.all().next().is_some()
    }

    pub fn job(&self, service: &Service) -> Job<'_> {
        let at =
            |index: usize| self.running[index].as_ref().expect("only running plugins get tasks");
        match scope::decide(service, &self.offers) {
            scope::Task::Ignore => Job::Ignore,
            scope::Task::Ensure(index) => Job::Ensure(at(index)),
            scope::Task::Delete(indices) => Job::Delete(indices.into_iter().map(at).collect()),
            scope::Task::Wait(why) => Job::Wait(why),
        }
    }
}

impl Provider {
    async fn load(entry: &Entry, known: &Providers) -> Result<Option<Self>, Failure> {
        let Some(version) = entry.running.clone() else { return Ok(None) };
        let entry = entry.clone();
        Ok(Some(match known.all().find(|provider| provider.version.id == version.id) {
            Some(same) => Self { entry, ..same.clone() },
            None => {
                let needs = version.plugin.balancer_needs().await?;
                Self { entry, version, needs, cluster_id: Arc::default() }
            }
        }))
    }

    pub fn name(&self) -> &str {
        &self.entry.name
    }

    fn product(&self) -> String {
        self.version.plugin.description().name.clone()
    }

    /// The record that binds `service` to this plugin.
    pub fn owner(&self, service: &Service) -> Owner {
        let class = service.class().map(str::to_owned);
        Owner { plugin: self.name().to_owned(), product: self.product(), class }
    }

    pub fn inherited_finalizers(&self) -> &[String] {
        &self.needs.finalizers
    }

    pub fn backends<'a>(&self, nodes: &'a [Arc<Node>]) -> impl Iterator<Item = &'a Arc<Node>> {
        nodes.iter().filter(|node| backends::is_backend(node) && self.entry.selects(node))
    }

    pub async fn ensure(&self, call: Call<'_>) -> Result<Ensured, Failure> {
        let backends: Vec<_> =
            self.backends(call.nodes).map(|node| node.to_contract(self.name())).collect();
        let service = self.shown(&call).await?;
        self.noted(self.version.plugin.ensure_balancer(&service, &backends, call.access).await)
    }

    pub async fn delete(&self, call: Call<'_>) -> Result<Progress, Failure> {
        let service = self.shown(&call).await?;
        self.noted(self.version.plugin.delete_balancer(&service, call.access).await)
    }

    /// A cloud in trouble shows in the plugin's state. A fault of one Service, or a write that a
    /// plan refused, does not.
    fn noted<T>(&self, result: Result<T, Failure>) -> Result<T, Failure> {
        let failure = result.as_ref().err();
        if failure.is_none_or(|failure| failure.kind != FailureKind::Permanent) {
            self.version.report(failure);
        }
        result
    }

    async fn shown(&self, call: &Call<'_>) -> Result<contract::Service, Failure> {
        let mut id = None;
        if let Some(source) = &self.needs.cluster_id {
            cluster_id::check(source, self.name(), &self.entry.grant)?;
            id = Some(match call.access {
                Access::Write(_) => {
                    let obtain = || cluster_id::obtain(call.client, source, true);
                    self.cluster_id.get_or_try_init(obtain).await?.clone()
                }
                Access::Read | Access::DryRun(_) => {
                    cluster_id::obtain(call.client, source, false).await?
                }
            });
        }
        let own = call.nodes.iter().map(|node| &**node).filter(|node| self.entry.selects(node));
        let options =
            vec![("provider-ids".to_owned(), backends::sample_provider_ids(own.collect()))];
        Ok(call.service.to_contract(id, options))
    }
}

/// What one call to a plugin is about.
#[derive(Clone)]
pub struct Call<'a> {
    pub client: &'a kube::Client,
    pub service: &'a Service,
    /// All of the cluster's.
    pub nodes: &'a [Arc<Node>],
    pub access: Access,
}
