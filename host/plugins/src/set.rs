//! The plugins as controllers see them at one moment.

mod canary;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::StreamExt;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use tokio::time::Instant;
use wasm_ccm_base::intern::Text;
use wasm_ccm_config::HostConfig;
use wasm_ccm_config::grant::{Grant, Override, Role};
use wasm_ccm_contract::{self as contract, Failure};
use wasm_ccm_kube::install::Install;
use wasm_ccm_kube::node::Node;

pub use self::canary::Canary;
use crate::checked::machine::{Lookup, Machine};
use crate::checked::outcome::{Author, Outcome};
use crate::manifest::Manifest;

/// Immutable: a swap makes a new set, and calls in flight keep the version that they began with.
#[derive(Clone, Default)]
pub struct PluginSet {
    /// In the order in which they run.
    entries: Vec<Entry>,
    /// Each entry's `order`, by which to find it.
    orders: BTreeMap<Text, i32>,
    pub install: Install,
    pub config: Arc<HostConfig>,
}

/// A plugin that the operator wants, whether or not any version of it runs.
#[derive(Clone)]
pub struct Entry {
    pub name: Text,
    pub manifest: Arc<Manifest>,
    /// While no version runs, the roles that it may turn out to have.
    pub roles: BTreeSet<Role>,
    pub grant: Arc<Grant>,
    pub running: Option<Arc<Running>>,
    /// The digest of the version that runs.
    pub version: Option<Arc<str>>,
    /// Why no version runs.
    pub problem: Option<String>,
    /// Set during the first load, or while `running` may be out of date: until then, Nodes wait for
    /// it even if it is optional.
    pub loading_until: Option<Instant>,
    pub canary: Option<Arc<Canary>>,
}

/// One configured version of a plugin.
pub struct Running {
    /// Differs between any two in this process.
    pub id: u64,
    pub name: Text,
    pub plugin: wasm_ccm_sandbox::Plugin,
    grant: Arc<Grant>,
    last_error: Mutex<Option<String>>,
}

impl PluginSet {
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.place(name).map(|place| &self.entries[place])
    }

    fn place(&self, name: &str) -> Option<usize> {
        let rank = (*self.orders.get(name)?, name);
        self.entries.binary_search_by(|it| (it.manifest.order, &*it.name).cmp(&rank)).ok()
    }

    /// The versions that serve this Node.
    pub fn serving(&self, node: &Node) -> Cow<'_, Self> {
        let mut set = Cow::Borrowed(self);
        self.canaries_on(node).for_each(|canary| set.to_mut().put(canary.entry.clone()));
        set
    }

    pub fn canaries_on(&self, node: &Node) -> impl Iterator<Item = &Arc<Canary>> {
        let canaries = self.entries.iter().filter_map(|entry| entry.canary.as_ref());
        canaries.filter(|canary| canary.selects(node))
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.has(role))
    }

    pub fn running(&self) -> impl Iterator<Item = &Arc<Running>> {
        let canaries = self.entries.iter().filter_map(|entry| Some(&entry.canary.as_ref()?.entry));
        self.entries.iter().chain(canaries).filter_map(|entry| entry.running.as_ref())
    }

    /// The lifecycle providers in the order in which they are asked. Those that do not describe
    /// nodes come first, since that is what they were added for.
    pub fn lifecycle_providers(&self) -> Vec<&Entry> {
        let mut lifecycle_providers: Vec<&Entry> = self.with_role(Role::Lifecycle).collect();
        lifecycle_providers.sort_by_key(|provider| provider.has(Role::Instances));
        lifecycle_providers
    }

    /// Whether no other provider could claim a node.
    pub fn is_alone(&self, provider: &Entry) -> bool {
        self.with_role(Role::Instances).all(|other| other.name == provider.name)
    }

    /// That of a plugin in the set, else what the host config still grants the name.
    pub fn grant(&self, name: &str) -> Arc<Grant> {
        self.get(name).map_or_else(|| self.config.grant(name), |entry| entry.grant.clone())
    }

    /// Adds the entry, or replaces the one of its name.
    pub fn put(&mut self, entry: Entry) {
        if let Some(place) = self.place(&entry.name) {
            self.entries.remove(place);
        }
        self.orders.insert(entry.name.clone(), entry.manifest.order);
        let place = self.entries.partition_point(|other| other.comes_before(&entry));
        self.entries.insert(place, entry);
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Entry) -> bool) {
        for gone in self.entries.extract_if(.., |entry| !keep(entry)) {
            self.orders.remove(&gone.name);
        }
    }

    pub fn with(&self, entry: Entry) -> Self {
        let mut set = self.clone();
        set.put(entry);
        set
    }
}

impl Entry {
    /// An entry without a running version.
    pub fn waiting(name: Text, manifest: Manifest, grant: Arc<Grant>, problem: String) -> Self {
        let wanted = |role: &Role| manifest.roles.as_ref().is_none_or(|roles| roles.contains(role));
        let roles = grant.roles.iter().copied().filter(wanted).collect();
        Self {
            name,
            manifest: Arc::new(manifest),
            roles,
            grant,
            running: None,
            version: None,
            problem: Some(problem),
            loading_until: None,
            canary: None,
        }
    }

    pub fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    pub fn is_provider(&self) -> bool {
        self.roles.iter().any(|role| *role != Role::Policy)
    }

    pub fn selects(&self, node: &Node) -> bool {
        self.manifest.node_selector.matches(|key| node.label(key))
    }

    pub fn comes_before(&self, other: &Entry) -> bool {
        (self.manifest.order, &self.name) < (other.manifest.order, &other.name)
    }

    /// A policy that may choose the provider ID cannot catch up later, so nodes wait for it too.
    pub fn is_required(&self) -> bool {
        self.grant.is_required() || self.grant.overrides.contains(&Override::ProviderId)
    }

    pub fn is_optional_policy(&self) -> bool {
        !self.is_provider() && !self.is_required()
    }

    /// Whether this version runs under this grant, on all Nodes or as a canary.
    pub fn runs(&self, digest: &str, grant: &Grant) -> bool {
        (self.version.as_deref() == Some(digest) && *self.grant == *grant)
            || self.canary.as_ref().is_some_and(|canary| canary.entry.runs(digest, grant))
    }

    pub fn running_anywhere(&self) -> bool {
        self.running.is_some() || self.canary.is_some()
    }

    /// Whether the plugin's setup has this option.
    pub fn has_option(&self, name: &str, wanted: &str) -> bool {
        let options = self.running.iter().flat_map(|running| &running.plugin.setup().options);
        options.into_iter().any(|(key, value)| key == name && value == wanted)
    }

    /// Changes with every edit of the plugin or of the keys that it is granted. `None` while no
    /// version runs.
    pub fn fingerprint(&self) -> Option<String> {
        let Grant { labels, annotations, taints, roles, .. } = &*self.grant;
        let canary = self.canary.as_ref().and_then(|canary| canary.entry.version.as_ref());
        let edited =
            (self.version.as_ref().or(canary)?, canary, labels, annotations, taints, roles);
        let hash = digest(&SHA256, &serde_json::to_vec(&edited).ok()?);
        Some(hex::encode(&hash.as_ref()[..6]))
    }

    pub fn why_not_running(&self) -> Failure {
        let message =
            format!("no version of it runs: {}", self.problem.as_deref().unwrap_or_default());
        if self.loading_until.is_some() {
            Failure::retryable(message)
        } else {
            Failure::permanent(message)
        }
    }

    /// Whether controllers would see no difference.
    pub fn same_as(&self, other: &Entry) -> bool {
        let id = |entry: &Entry| entry.running.as_ref().map(|running| running.id);
        let canary = |entry: &Entry| entry.canary.as_ref().map(|canary| id(&canary.entry));
        (id(self), canary(self)) == (id(other), canary(other))
            && (&self.manifest, &self.grant, &self.problem, self.loading_until)
                == (&other.manifest, &other.grant, &other.problem, other.loading_until)
    }
}

impl Running {
    pub fn new(plugin: wasm_ccm_sandbox::Plugin, grant: Arc<Grant>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self { id, name: plugin.name().into(), plugin, grant, last_error: Mutex::default() }
    }

    pub fn batch_size(&self) -> usize {
        (self.plugin.setup().batch_size as usize).max(1)
    }

    pub fn concurrency(&self) -> usize {
        (self.plugin.setup().concurrency as usize).max(1)
    }

    /// One call, with checked output. The outer error is of the call as a whole.
    pub async fn lookup(
        &self,
        query: &contract::Query,
        nodes: impl Iterator<Item = &Node>,
    ) -> Result<Vec<Result<Lookup, Failure>>, Failure> {
        let nodes: Vec<_> = nodes.map(|node| node.to_contract(&self.name)).collect();
        let verdicts = self.plugin.lookup(query, &nodes).await?;
        Ok(verdicts.into_iter().map(|verdict| Lookup::check(verdict, self.author())).collect())
    }

    /// One reply for each Node, from as many calls as that takes.
    pub async fn lookup_all(
        &self,
        query: &contract::Query,
        nodes: &[&Node],
    ) -> Vec<Result<Lookup, Failure>> {
        let calls = nodes.chunks(self.batch_size()).map(|batch| async move {
            let verdicts = self.lookup(query, batch.iter().copied()).await;
            verdicts.unwrap_or_else(|failure| vec![Err(failure); batch.len()])
        });
        futures::stream::iter(Vec::from_iter(calls)).buffered(self.concurrency()).concat().await
    }

    /// One call, with checked output. The outer error is of the call as a whole.
    pub async fn evaluate(
        &self,
        subjects: &[(&Node, &Machine)],
    ) -> Result<Vec<Result<Arc<Outcome>, Failure>>, Failure> {
        let subject = |(node, machine): &(&Node, &Machine)| contract::Subject {
            node: node.to_contract(&self.name),
            instance: machine.to_contract(),
        };
        let outcomes =
            self.plugin.evaluate(&subjects.iter().map(subject).collect::<Vec<_>>()).await?;
        Ok(outcomes
            .into_iter()
            .map(|outcome| Outcome::check(&outcome?, self.author()).map(Arc::new))
            .collect())
    }

    /// Notes how the latest call went, for the plugin's state.
    pub fn report(&self, failure: Option<&Failure>) {
        *self.last_error.lock() = failure.map(|failure| failure.message.clone());
    }

    /// Why the latest call failed, if it did.
    pub fn last_error(&self) -> Option<String> {
        self.last_error.lock().clone()
    }

    fn author(&self) -> Author<'_> {
        Author { name: &self.name, grant: &self.grant }
    }
}
