//! The list-then-watch protocol that fills a store.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http_body_util::BodyExt;
use kube::client::Body;
use kube::core::Status;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::contents::Objects;
use super::{Query, Refresh, Shared, Watched};
use crate::backoff::Backoff;
use crate::cluster::client::describe;
use crate::health::Health;
use crate::metrics::{self, CounterVec};

/// A page is the most JSON held at once: about 1 MiB of Nodes.
const PAGE: &str = "100";
/// The server is asked to end each watch this soon, so that [`SILENCE`] means a dead connection.
const WATCH_SECONDS: &str = "45";
const SILENCE: Duration = Duration::from_secs(55);
/// Several times the largest object that etcd stores.
const LONGEST_EVENT: usize = 16 << 20;
/// A watch that ended sooner did not really work, and is not reopened at once.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);

static FAILURES: LazyLock<CounterVec> = LazyLock::new(|| {
    let help = "Lists and watches that failed, and objects in them that could not be read.";
    metrics::counter("wasm_ccm_watch_errors_total", help, &["resource"])
});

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

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Failed(format!("the reply is not the API server's JSON (column {})", error.column()))
    }
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Metadata,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    resource_version: String,
    r#continue: Option<String>,
}

impl Metadata {
    fn of(object: &RawValue) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        Ok(serde_json::from_str::<Object>(object.get())?.metadata)
    }

    fn possible_keys(&self) -> [String; 2] {
        [self.name.clone(), format!("{}/{}", self.namespace, self.name)]
    }
}

pub struct Reflector<T> {
    client: kube::Client,
    query: Query,
    shared: Arc<Shared<T>>,
    health: Option<Health>,
    resource: String,
    /// Its name in logs and on `/readyz`.
    part: String,
}

impl<T> Drop for Reflector<T> {
    fn drop(&mut self) {
        if let Some(health) = &self.health {
            health.set(&self.part, Ok(()));
        }
    }
}

impl<T: Watched> Reflector<T> {
    pub fn new(
        client: kube::Client,
        query: Query,
        shared: Arc<Shared<T>>,
        health: Option<Health>,
    ) -> Self {
        let resource = query.path.rsplit('/').next().unwrap_or_default().to_owned();
        let selectors = query.label_selector.iter().chain(&query.field_selector);
        let part = selectors.fold(format!("watch {resource}"), |part, s| format!("{part} {s}"));
        if let Some(health) = &health {
            health.set(&part, Err("waiting for the API server's first answer".into()));
        }
        Self { client, query, shared, health, resource, part }
    }

    pub async fn run(self, mut refreshes: mpsc::UnboundedReceiver<Refresh>) {
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
        let mut waiting: Vec<Refresh> = Vec::new();
        let mut must_list = true;
        loop {
            waiting.extend(std::iter::from_fn(|| refreshes.try_recv().ok()));
            if must_list || !waiting.is_empty() {
                let outcome = self.list().await.map_err(|error| error.to_string());
                must_list = outcome.is_err();
                if let Err(reason) = &outcome {
                    self.report(Some(reason.clone()));
                }
                for refresh in waiting.drain(..) {
                    let _ = refresh.send(outcome.clone());
                }
            }
            let watch_then_pause = async {
                if !must_list {
                    let started = Instant::now();
                    let outcome = self.watch().await;
                    if started.elapsed() >= SHORTEST_WATCH {
                        backoff.reset();
                    }
                    match outcome {
                        Ok(()) if started.elapsed() >= SHORTEST_WATCH => return,
                        Ok(()) => {}
                        Err(Error::Expired) => must_list = true,
                        Err(Error::Failed(reason)) => self.report(Some(reason)),
                    }
                }
                tokio::time::sleep(backoff.next_delay()).await;
            };
            tokio::select! {
                () = watch_then_pause => {}
                Some(refresh) = refreshes.recv() => waiting.push(refresh),
            }
        }
    }

    /// Without a `resourceVersion` the read is consistent, and its pages are one snapshot.
    async fn list(&self) -> Result<(), Error> {
        self.shared.contents.lock().begin_list();
        let mut listed = Objects::new();
        let mut next: Option<String> = None;
        loop {
            let mut parameters = vec![("limit", PAGE)];
            parameters.extend(next.as_deref().map(|token| ("continue", token)));
            let bytes = self.get(&parameters).await?.collect_bytes().await?;
            let page: Page = serde_json::from_slice(&bytes)?;
            for item in page.items.unwrap_or_default() {
                let object = match self.decode(item)? {
                    Ok(object) => Some(self.shared.contents.lock().share(object)),
                    // Leaving it out would announce a deletion that did not happen.
                    Err(metadata) => self.stored(&metadata),
                };
                listed.extend(object.map(|object| (object.key().into(), object)));
            }
            next = page.metadata.r#continue.filter(|token| !token.is_empty());
            if next.is_none() {
                self.shared.contents.lock().finish_list(listed, &page.metadata.resource_version);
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
        let mut body = self.get(&parameters).await?;
        self.report(None);
        let silent = |_| Error::Failed(format!("the API server was silent for {SILENCE:?}"));
        let mut line = Vec::new();
        while let Some(frame) = tokio::time::timeout(SILENCE, body.frame()).await.map_err(silent)? {
            let data = frame?.into_data().unwrap_or_default();
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    self.apply(&std::mem::take(&mut line))?;
                } else if line.len() > LONGEST_EVENT {
                    return Err(Error::Failed("a watch event is larger than 16 MiB".into()));
                }
            }
        }
        Ok(())
    }

    fn apply(&self, line: &[u8]) -> Result<(), Error> {
        let Event { r#type, object } = serde_json::from_slice(line)?;
        let contents = &self.shared.contents;
        match r#type {
            "ADDED" | "MODIFIED" => match self.decode(object)? {
                Ok(object) => contents.lock().changed(object),
                Err(metadata) => contents.lock().advance(&metadata.resource_version),
            },
            "DELETED" => match self.decode(object)? {
                Ok(object) => contents.lock().deleted(object.key(), object.resource_version()),
                Err(metadata) => {
                    for key in metadata.possible_keys() {
                        contents.lock().deleted(&key, &metadata.resource_version);
                    }
                }
            },
            "ERROR" => {
                let status: Status = serde_json::from_str(object.get())?;
                return Err(kube::Error::Api(status.boxed()).into());
            }
            "BOOKMARK" => contents.lock().advance(&Metadata::of(object)?.resource_version),
            _ => {}
        }
        Ok(())
    }

    /// The object, or only its metadata if it does not fit `T`.
    fn decode(&self, object: &RawValue) -> Result<Result<T, Metadata>, Error> {
        let error = match serde_json::from_str(object.get()) {
            Ok(object) => return Ok(Ok(object)),
            Err(error) => error,
        };
        let metadata = Metadata::of(object)?;
        FAILURES.with(&[&self.resource]).inc();
        // The error's own text can quote a value, and the object may be a Secret.
        let (resource, name, column) = (&self.resource, &metadata.name, error.column());
        tracing::warn!(
            resource,
            name,
            column,
            "ignoring a version of an object that cannot be read"
        );
        Ok(Err(metadata))
    }

    fn stored(&self, metadata: &Metadata) -> Option<Arc<T>> {
        metadata.possible_keys().iter().find_map(|key| self.shared.contents.lock().get(key))
    }

    async fn get(&self, parameters: &[(&str, &str)]) -> Result<Body, Error> {
        let Query { path, label_selector, field_selector } = &self.query;
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(parameters)
            .extend_pairs(label_selector.iter().map(|selector| ("labelSelector", selector)))
            .extend_pairs(field_selector.iter().map(|selector| ("fieldSelector", selector)))
            .finish();
        let request = http::Request::get(format!("{path}?{query}")).body(Body::empty());
        let reply = self.client.send(request.map_err(kube::Error::HttpError)?).await?;
        let code = reply.status();
        if code.is_success() {
            return Ok(reply.into_body());
        }
        let bytes = reply.into_body().collect_bytes().await?;
        let status = serde_json::from_slice(&bytes)
            .unwrap_or_else(|_| Status::failure(&String::from_utf8_lossy(&bytes), ""));
        Err(kube::Error::Api(status.with_code(code.as_u16()).boxed()).into())
    }

    /// Logs only what is news, so that a long outage is one line.
    fn report(&self, error: Option<String>) {
        let before = std::mem::replace(&mut *self.shared.last_error.lock(), error.clone());
        if error.is_some() {
            FAILURES.with(&[&self.resource]).inc();
        }
        match &error {
            _ if error == before => {}
            Some(reason) => tracing::warn!("cannot {}, retrying: {reason}", self.part),
            None => tracing::info!("can {} again", self.part),
        }
        if let Some(health) = &self.health {
            health.set(&self.part, error.map_or(Ok(()), Err));
        }
    }
}
