//! The list-then-watch protocol that fills a store.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use kube::client::Body;
use tokio::sync::mpsc;
use tokio::time::Instant;
use wasm_ccm_base::backoff::Backoff;
use wasm_ccm_base::metrics::{CounterVec, counter};

use super::contents::{Objects, is_newer};
use super::wire::{self, Encoded, Encoding, Events, Malformed, Metadata, Page};
use super::{Query, Refresh, Shared, Watched};
use crate::client::describe;

/// A page is the most that is held undecoded: about 1 MiB of Nodes.
const PAGE: &str = "100";
/// The server is asked to end each watch this soon, so that [`SILENCE`] means a dead connection.
const WATCH_SECONDS: &str = "45";
const SILENCE: Duration = Duration::from_secs(55);
const FULL_WATCH: Range<Duration> = Duration::from_secs(44)..SILENCE;
const ONLY_METADATA: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
/// A watch that ended sooner did not really work, and is not reopened at once.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);

static FAILURES: CounterVec = counter(
    "wasm_ccm_watch_errors_total",
    "Lists and watches that failed, and objects in them that could not be read.",
    &["resource"],
);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("the API server no longer has our version")]
    Expired,
    #[error("{0}")]
    Failed(String),
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match &error {
            kube::Error::Api(status)
                if status.code == 410 || status.message.contains("Too large resource version") =>
            {
                Self::Expired
            }
            _ => Self::Failed(describe(&error)),
        }
    }
}

impl From<Malformed> for Error {
    fn from(error: Malformed) -> Self {
        Self::Failed(error.to_string())
    }
}

fn possible_keys(metadata: &Metadata) -> [String; 2] {
    [metadata.name.clone(), format!("{}/{}", metadata.namespace, metadata.name)]
}

pub struct Reflector<T> {
    client: kube::Client,
    query: Query,
    shared: Arc<Shared<T>>,
}

impl<T> Drop for Reflector<T> {
    fn drop(&mut self) {
        const STOPPED: &str = "the watch has stopped";
        *self.shared.last_error.lock() = Some(STOPPED.into());
        self.shared.set_health(Err(STOPPED.into()));
    }
}

impl<T: Watched> Reflector<T> {
    pub fn new(client: kube::Client, query: Query, shared: Arc<Shared<T>>) -> Self {
        Self { client, query, shared }
    }

    pub async fn run(self, mut refreshes: mpsc::UnboundedReceiver<Refresh>) {
        let mut failed_lists = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
        // Longer, since each of these costs the server a whole list.
        let mut failed_watches = Backoff::new(Duration::from_millis(200), Duration::from_secs(30));
        let mut waiting: Vec<Refresh> = Vec::new();
        loop {
            waiting.extend(std::iter::from_fn(|| refreshes.try_recv().ok()));
            let listed = self.list().await.map_err(|error| error.to_string());
            if let Err(reason) = &listed {
                self.report(Some(reason.clone()));
            }
            for refresh in waiting.drain(..) {
                let _ = refresh.send(listed.clone());
            }
            let watch_then_pause = async {
                if listed.is_err() {
                    return tokio::time::sleep(failed_lists.next_delay()).await;
                }
                failed_lists.reset();
                let started = Instant::now();
                if let Err(Error::Failed(reason)) = self.follow().await {
                    self.report(Some(reason));
                }
                if started.elapsed() >= SHORTEST_WATCH {
                    failed_watches.reset();
                }
                tokio::time::sleep(failed_watches.next_delay()).await;
            };
            tokio::select! {
                () = watch_then_pause => {}
                Some(refresh) = refreshes.recv() => waiting.push(refresh),
            }
        }
    }

    /// Watches until only a new list can be trusted.
    ///
    /// After etcd has been restored, a server accepts a version from before and leaves out what it
    /// takes us to know. Its versions may by then have passed ours, so a watch is resumed only if
    /// the one before it ran its full time.
    async fn follow(&self) -> Result<(), Error> {
        loop {
            let started = Instant::now();
            self.watch().await?;
            if !FULL_WATCH.contains(&started.elapsed()) || self.is_ahead_of_server().await? {
                return Ok(());
            }
        }
    }

    /// Behind a load balancer, one watch may end on time at a server that has not seen the restore.
    async fn is_ahead_of_server(&self) -> Result<bool, Error> {
        let ours = self.shared.contents.lock().newest_version();
        let page = self.page(&[("limit", "1")], ONLY_METADATA).await?;
        Ok(is_newer(&ours, &page.resource_version))
    }

    /// Without a `resourceVersion` the read is consistent, and its pages are one snapshot.
    async fn list(&self) -> Result<(), Error> {
        self.shared.contents.lock().begin_list();
        let mut listed = Objects::new();
        let mut next: Option<String> = None;
        loop {
            let mut parameters = vec![("limit", PAGE)];
            parameters.extend(next.as_deref().map(|token| ("continue", token)));
            let page = self.page(&parameters, wire::accept::<T>()).await?;
            for item in &page.items {
                let object = match self.decode(item)? {
                    Ok(object) => Some(self.shared.contents.lock().share(object)),
                    // Leaving it out would announce a deletion that did not happen.
                    Err(metadata) => self.stored(&metadata),
                };
                listed.extend(object.map(|object| (object.key().into(), object)));
            }
            next = page.next;
            if next.is_none() {
                self.shared.contents.lock().finish_list(listed, &page.resource_version);
                if !*self.shared.synced.borrow() {
                    self.report(None);
                    self.shared.synced.send_replace(true);
                }
                return Ok(());
            }
        }
    }

    async fn watch(&self) -> Result<(), Error> {
        let position = self.shared.contents.lock().position().to_owned();
        let parameters = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", WATCH_SECONDS),
            ("resourceVersion", &position),
        ];
        let (encoding, mut body) = self.get(&parameters, wire::accept::<T>()).await?;
        self.report(None);
        let silent = |_| Error::Failed(format!("the API server was silent for {SILENCE:?}"));
        let mut events = Events::new(encoding);
        while let Some(frame) = tokio::time::timeout(SILENCE, body.frame()).await.map_err(silent)? {
            events.extend(&frame?.into_data().unwrap_or_default());
            while let Some((kind, object)) = events.next()? {
                self.apply(&kind, &object)?;
            }
        }
        Ok(())
    }

    fn apply(&self, kind: &str, object: &Encoded) -> Result<(), Error> {
        let contents = &self.shared.contents;
        match kind {
            "ADDED" | "MODIFIED" => match self.decode(object)? {
                Ok(object) => contents.lock().changed(object),
                Err(metadata) => contents.lock().advance(&metadata.resource_version),
            },
            "DELETED" => match self.decode(object)? {
                Ok(object) => contents.lock().deleted(object.key(), object.resource_version()),
                Err(metadata) => {
                    for key in possible_keys(&metadata) {
                        contents.lock().deleted(&key, &metadata.resource_version);
                    }
                }
            },
            "ERROR" => return Err(kube::Error::Api(object.status()?.boxed()).into()),
            "BOOKMARK" => contents.lock().advance(&object.metadata()?.resource_version),
            _ => {}
        }
        Ok(())
    }

    /// The object, or only its metadata if it does not fit `T`.
    fn decode(&self, object: &Encoded) -> Result<Result<T, Metadata>, Error> {
        let error = match object.decode() {
            Ok(object) => return Ok(Ok(object)),
            Err(error) => error,
        };
        let metadata = object.metadata()?;
        let (resource, name) = (self.query.resource(), &metadata.name);
        FAILURES.with(&[resource]).inc();
        tracing::warn!(resource, name, %error, "ignoring a version of an object that cannot be read");
        for key in possible_keys(&metadata) {
            self.shared.contents.lock().mark_outdated(&key);
        }
        Ok(Err(metadata))
    }

    fn stored(&self, metadata: &Metadata) -> Option<Arc<T>> {
        possible_keys(metadata).iter().find_map(|key| self.shared.contents.lock().get(key))
    }

    async fn page(&self, parameters: &[(&str, &str)], accept: &str) -> Result<Page, Error> {
        let (encoding, body) = self.get(parameters, accept).await?;
        Ok(encoding.open(body.collect_bytes().await?)?.page()?)
    }

    async fn get(
        &self,
        parameters: &[(&str, &str)],
        accept: &str,
    ) -> kube::Result<(Encoding, Body)> {
        let Query { path, label_selector, field_selector } = &self.query;
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(parameters)
            .extend_pairs(label_selector.iter().map(|selector| ("labelSelector", selector)))
            .extend_pairs(field_selector.iter().map(|selector| ("fieldSelector", selector)))
            .finish();
        let request = http::Request::get(format!("{path}?{query}"))
            .header(http::header::ACCEPT, accept)
            .body(Body::empty());
        wire::send(&self.client, request.map_err(kube::Error::HttpError)?).await
    }

    /// Logs only what is news, so that a long outage is one line.
    fn report(&self, error: Option<String>) {
        let before = std::mem::replace(&mut *self.shared.last_error.lock(), error.clone());
        if error.is_some() {
            FAILURES.with(&[self.query.resource()]).inc();
        }
        match &error {
            _ if error == before => {}
            Some(reason) => tracing::warn!("cannot {}, retrying: {reason}", self.shared.part),
            None => tracing::info!("can {} again", self.shared.part),
        }
        self.shared.set_health(error.map_or(Ok(()), Err));
    }
}
