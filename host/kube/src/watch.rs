//! A cache of one kind of object, kept current by listing and watching.

mod contents;
mod reflector;
pub mod wire;

use std::sync::Arc;

use anyhow::anyhow;
use bytes::Bytes;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;
use wasm_ccm_base::health::Health;

use self::contents::Contents;
pub use self::contents::is_newer;
use self::reflector::Reflector;

/// The fields of an object that the host needs, decoded straight from the API server's reply.
pub trait Watched: DeserializeOwned + PartialEq + Send + Sync + 'static {
    /// Worth its code only for a kind whose objects are many and change often.
    const FROM_PROTOBUF: Option<fn(Bytes) -> Option<Self>> = None;

    /// Unique in the store: `name` or `namespace/name`.
    fn key(&self) -> &str;
    fn resource_version(&self) -> &str;
}

#[derive(Debug, Clone, Default)]
pub struct Query {
    /// Such as `/api/v1/nodes`.
    pub path: String,
    pub label_selector: Option<String>,
    pub field_selector: Option<String>,
}

impl Query {
    fn resource(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// An addition has no `old`, and a deletion no `new`. An object that was deleted and made again
/// while the watch was down is one change, whose two sides differ in their UID.
#[derive(Debug)]
pub struct Change<T> {
    pub old: Option<Arc<T>>,
    pub new: Option<Arc<T>>,
    /// Whether the object may have had other versions between the two, which nobody will be told of.
    pub skips_versions: bool,
}

pub struct Store<T> {
    shared: Arc<Shared<T>>,
    refreshes: mpsc::UnboundedSender<Refresh>,
    _task: Arc<AbortOnDropHandle<()>>,
}

type Refresh = oneshot::Sender<Result<(), String>>;

struct Shared<T> {
    contents: Mutex<Contents<T>>,
    synced: tokio::sync::watch::Sender<bool>,
    last_error: Mutex<Option<String>>,
    health: Option<Health>,
    /// The watch's name in logs and on `/readyz`.
    part: String,
}

impl<T> Shared<T> {
    fn set_health(&self, state: Result<(), String>) {
        if let Some(health) = &self.health {
            health.set(&self.part, state);
        }
    }
}

/// A watch that nobody reads any more does not bear on readiness.
impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        self.set_health(Ok(()));
    }
}

/// Starts a watch that retries for as long as a clone of its [`Store`] lives.
///
/// With `health`, the host is not ready until the watch runs, nor while it fails.
pub fn watch<T: Watched>(client: kube::Client, query: Query, health: Option<Health>) -> Store<T> {
    let selectors = query.label_selector.iter().chain(&query.field_selector);
    let part =
        selectors.fold(format!("watch {}", query.resource()), |part, s| format!("{part} {s}"));
    let shared = Arc::new(Shared {
        contents: Mutex::new(Contents::new()),
        synced: tokio::sync::watch::Sender::new(false),
        last_error: Mutex::new(None),
        health,
        part,
    });
    shared.set_health(Err("waiting for the API server's first answer".into()));
    let (refreshes, asked) = mpsc::unbounded_channel();
    let task = tokio::spawn(Reflector::new(client, query, Arc::clone(&shared)).run(asked));
    Store { shared, refreshes, _task: Arc::new(AbortOnDropHandle::new(task)) }
}

impl<T> Clone for Store<T> {
    fn clone(&self) -> Self {
        let Self { shared, refreshes, _task } = self;
        Self { shared: shared.clone(), refreshes: refreshes.clone(), _task: _task.clone() }
    }
}

impl<T: Watched> Store<T> {
    pub fn get(&self, key: &str) -> Option<Arc<T>> {
        self.shared.contents.lock().get(key)
    }

    /// In the order of their keys.
    pub fn list(&self) -> Vec<Arc<T>> {
        self.shared.contents.lock().list()
    }

    /// Whether a whole list has been read. It stays true; see [`Self::last_error`] for staleness.
    pub(crate) fn is_synced(&self) -> bool {
        *self.shared.synced.borrow()
    }

    pub async fn synced(&self) {
        // `self` holds the sender, so this cannot fail.
        let _ = self.shared.synced.subscribe().wait_for(|synced| *synced).await;
    }

    /// Why the store is falling behind, if it is.
    pub fn last_error(&self) -> Option<String> {
        self.shared.last_error.lock().clone()
    }

    /// Every present object as an addition, then every change.
    pub fn subscribe(&self) -> mpsc::UnboundedReceiver<Change<T>> {
        self.shared.contents.lock().subscribe()
    }

    /// Takes the reply to our own request, which must match the store's selectors, ahead of the watch.
    pub fn observe(&self, object: T) {
        self.shared.contents.lock().observe(object, true);
    }

    /// Like [`Self::observe`], for a write that had the stored version as its precondition.
    pub fn observe_successor(&self, object: T) {
        self.shared.contents.lock().observe(object, false);
    }

    /// Returns once the store reflects a consistent list that began after this call.
    pub async fn refresh(&self) -> anyhow::Result<()> {
        let (done, outcome) = oneshot::channel();
        self.refreshes.send(done).map_err(|_| anyhow!("the watch has stopped"))?;
        outcome.await?.map_err(|reason| anyhow!(reason))
    }
}

#[cfg(test)]
mod tests;
