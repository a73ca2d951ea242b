//! What an install must remember across leaders: JSON in the annotations of a Lease of its own.
//!
//! A Lease, because every cloud-controller-manager may write those, while neither a kubelet nor
//! whoever edits the plugins' ConfigMaps may.

mod short_hash;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{Api, ListParams, ObjectMeta, PostParams};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use wasm_ccm_base::backoff::Backoff;
use wasm_ccm_base::settings::LeaseName;

pub use self::short_hash::ShortHash;
use crate::client::{describe, status_code};
use crate::node::keys::{KIND_LABEL, OWN_DOMAIN};
use crate::watch::{self, Change, Store, Watched};

const KIND: &str = "ledger";
/// Commands write other sections of the same Lease.
const ATTEMPTS: usize = 5;
const RIGHTS: &str = "that takes the rights create, get, list, watch and update on it";

#[derive(Clone)]
pub struct Ledger {
    /// Of the install's election Lease.
    pub install: LeaseName,
    store: Store<Lease>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    was_read: AtomicBool,
    /// Outlives a deletion of the Lease, so that the next write brings all sections back.
    last_seen: Mutex<Option<Arc<Lease>>>,
    writing: tokio::sync::Mutex<()>,
}

impl Watched for Lease {
    fn key(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    fn resource_version(&self) -> &str {
        self.metadata.resource_version.as_deref().unwrap_or_default()
    }
}

/// The name of the ledger of the install that elects its leader on this Lease.
pub fn name(election: &str) -> String {
    format!("wasm-ccm-{election}")
}

fn annotation(section: &str) -> String {
    format!("{OWN_DOMAIN}/{section}")
}

impl Ledger {
    pub fn watch(client: kube::Client, install: LeaseName) -> Self {
        let query = watch::Query {
            path: format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", install.namespace),
            field_selector: Some(format!("metadata.name={}", name(&install.name))),
            ..Default::default()
        };
        Self { store: watch::watch(client, query, None), install, shared: Arc::default() }
    }

    /// The ledgers of all installs whose Leases are in `namespace`.
    pub async fn find(client: &kube::Client, namespace: &str) -> anyhow::Result<Vec<Self>> {
        let labelled = ListParams::default().labels(&format!("{KIND_LABEL}={KIND}"));
        let leases = Api::<Lease>::namespaced(client.clone(), namespace).list(&labelled).await;
        let leases = leases.map_err(|error| anyhow!(describe(&error)));
        let open = |lease: Lease| {
            let election = lease.key().strip_prefix(&name(""))?.to_owned();
            let install = LeaseName { namespace: namespace.to_owned(), name: election };
            let ledger = Self::watch(client.clone(), install);
            ledger.saw(lease);
            Some(ledger)
        };
        let leases = leases.with_context(|| format!("cannot list the Leases in {namespace}"))?;
        Ok(leases.into_iter().filter_map(open).collect())
    }

    /// [`Self::catch_up`] for a leader. It also creates the ledger, whose existence tells a deleted
    /// election Lease from a new cluster.
    pub async fn open(&self, client: &kube::Client) {
        self.catch_up(client).await;
        if self.is_known() && !self.exists() {
            match self.api(client).create(&PostParams::default(), &self.new_lease(None)).await {
                Ok(lease) => self.saw(lease),
                Err(error) => tracing::warn!("{}", self.problem("create", &error)),
            }
        }
    }

    /// Returns once what the last leader wrote has been read, or the API server forbids that.
    pub async fn catch_up(&self, client: &kube::Client) {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
        while let Err(error) = self.fetch(client).await {
            tracing::warn!("{}", self.problem("read", &error));
            if status_code(&error) == Some(403) {
                return;
            }
            tokio::time::sleep(backoff.next_delay()).await;
        }
    }

    /// False while the host may not read it. An empty section then proves nothing.
    pub fn is_known(&self) -> bool {
        self.shared.was_read.load(Ordering::Relaxed) || self.store.is_synced()
    }

    pub fn why_unknown(&self) -> anyhow::Error {
        anyhow!("cannot read the Lease {}; {RIGHTS}", self.full_name())
    }

    /// False only where the host may not create it, and in a dry run before the first start.
    pub fn exists(&self) -> bool {
        self.latest().is_some()
    }

    /// A missing or damaged section is the default.
    pub fn read<T: DeserializeOwned + Default>(&self, section: &str) -> T {
        self.latest().and_then(|lease| parse(&lease, section)).unwrap_or_default()
    }

    /// Whether the cluster holds this very value.
    pub fn holds<T: Serialize>(&self, section: &str, value: &T) -> bool {
        let lease = self.store.get(&self.name());
        let stored = lease.as_ref().and_then(|lease| text(lease, section));
        stored.is_some_and(|stored| serde_json::to_string(value).is_ok_and(|text| text == *stored))
    }

    pub fn subscribe(&self) -> mpsc::UnboundedReceiver<Change<Lease>> {
        self.store.subscribe()
    }

    pub async fn write<T: Serialize>(
        &self,
        client: &kube::Client,
        section: &str,
        value: &T,
    ) -> anyhow::Result<()> {
        let value = serde_json::to_string(value)?;
        self.replace(client, section, |_| Ok(value.clone())).await
    }

    /// Changes a section that others may be changing too.
    pub async fn update<T: Serialize + DeserializeOwned + Default>(
        &self,
        client: &kube::Client,
        section: &str,
        edit: impl Fn(&mut T),
    ) -> anyhow::Result<()> {
        let edited = |lease: &Lease| {
            let mut value = parse(lease, section).unwrap_or_default();
            edit(&mut value);
            serde_json::to_string(&value)
        };
        self.replace(client, section, edited).await
    }

    async fn replace(
        &self,
        client: &kube::Client,
        section: &str,
        value: impl Fn(&Lease) -> serde_json::Result<String>,
    ) -> anyhow::Result<()> {
        let _turn = self.shared.writing.lock().await;
        if !self.is_known() {
            return Err(self.why_unknown());
        }
        let (api, params) = (self.api(client), PostParams::default());
        let mut exists = self.store.get(&self.name()).is_some();
        for _ in 0..ATTEMPTS {
            let mut lease = self.latest().map(Arc::unwrap_or_clone).unwrap_or_default();
            let value = value(&lease)?;
            lease.metadata.annotations.get_or_insert_default().insert(annotation(section), value);
            // With its version, so that a late write of an earlier leader cannot land on ours.
            let written = if exists {
                api.replace(&self.name(), &params, &lease).await
            } else {
                api.create(&params, &self.new_lease(lease.metadata.annotations)).await
            };
            let refetched = match written {
                Ok(lease) => {
                    self.saw(lease);
                    return Ok(());
                }
                Err(error) if matches!(status_code(&error), Some(404 | 409)) => {
                    self.fetch(client).await
                }
                Err(error) => Err(error),
            };
            exists = refetched.map_err(|error| anyhow!(self.problem("write", &error)))?;
        }
        bail!("cannot write the Lease {}: something else keeps changing it", self.full_name())
    }

    fn new_lease(&self, annotations: Option<BTreeMap<String, String>>) -> Lease {
        let labels = Some([(KIND_LABEL.to_owned(), KIND.to_owned())].into());
        let name = Some(self.name());
        Lease {
            metadata: ObjectMeta { name, labels, annotations, ..Default::default() },
            spec: None,
        }
    }

    /// Returns whether it exists.
    async fn fetch(&self, client: &kube::Client) -> kube::Result<bool> {
        let found = self.api(client).get_opt(&self.name()).await?;
        self.shared.was_read.store(true, Ordering::Relaxed);
        Ok(found.map(|lease| self.saw(lease)).is_some())
    }

    fn saw(&self, lease: Lease) {
        self.shared.was_read.store(true, Ordering::Relaxed);
        *self.shared.last_seen.lock() = Some(Arc::new(lease.clone()));
        self.store.observe(lease);
    }

    fn latest(&self) -> Option<Arc<Lease>> {
        let mut last_seen = self.shared.last_seen.lock();
        if let Some(lease) = self.store.get(&self.name()) {
            *last_seen = Some(lease);
        }
        last_seen.clone()
    }

    fn api(&self, client: &kube::Client) -> Api<Lease> {
        Api::namespaced(client.clone(), &self.install.namespace)
    }

    fn name(&self) -> String {
        name(&self.install.name)
    }

    fn full_name(&self) -> String {
        format!("{}/{}", self.install.namespace, self.name())
    }

    fn problem(&self, verb: &str, error: &kube::Error) -> String {
        let problem = format!("cannot {verb} the Lease {}: {}", self.full_name(), describe(error));
        match status_code(error) {
            Some(403) => format!("{problem}; {RIGHTS}"),
            _ => problem,
        }
    }
}

fn text<'a>(lease: &'a Lease, section: &str) -> Option<&'a String> {
    lease.metadata.annotations.as_ref()?.get(&annotation(section))
}

fn parse<T: DeserializeOwned>(lease: &Lease, section: &str) -> Option<T> {
    serde_json::from_str(text(lease, section)?).ok()
}
