//! When each Node got a label, seen at the least cost to the machine under measurement.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use futures::stream::BoxStream;
use futures::{AsyncBufReadExt, StreamExt};
use http::Request;
use kube::Client;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use wasm_ccm_harness::ControlPlane;

const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const PATIENCE: Duration = Duration::from_secs(180);

#[derive(Deserialize)]
struct Event {
    object: Object,
}

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    resource_version: Option<String>,
}

pub struct Sightings {
    /// One time per Node, oldest first.
    times: Vec<Instant>,
    incoming: mpsc::UnboundedReceiver<Instant>,
    _reader: JoinSet<()>,
}

impl Sightings {
    /// Starts to count the Nodes that have, or get, a label with this key.
    pub async fn watch(plane: &ControlPlane, key: &str) -> Self {
        let (client, key) = (plane.client(), key.to_owned());
        let mut lines = open(&client, &key, "0").await;
        let (sender, incoming) = mpsc::unbounded_channel();
        let mut reader = JoinSet::new();
        reader.spawn(async move {
            let (mut seen, mut version) = (HashSet::new(), "0".to_owned());
            // A busy API server ends watches that fall behind.
            loop {
                while let Some(Ok(line)) = lines.next().await {
                    let Ok(Event { object }) = serde_json::from_str(&line) else { break };
                    // Only an error has none, and the next watch then starts from what there is now.
                    version = object.metadata.resource_version.unwrap_or_else(|| "0".into());
                    if object.metadata.name.is_some_and(|name| seen.insert(name)) {
                        sender.send(Instant::now()).ok();
                    }
                }
                lines = open(&client, &key, &version).await;
            }
        });
        Self { times: Vec::new(), incoming, _reader: reader }
    }

    /// Waits for `count` Nodes in all, but no longer than `limit`. Returns the times of those seen.
    pub async fn up_to(&mut self, count: usize, limit: Duration) -> &[Instant] {
        let gather = async {
            while self.times.len() < count {
                let time = self.incoming.recv().await;
                self.times.push(time.expect("the watch on Nodes lasts the whole run"));
            }
        };
        tokio::time::timeout(limit, gather).await.ok();
        &self.times[..count.min(self.times.len())]
    }

    /// When the `count`th Node was seen.
    pub async fn nth(&mut self, count: usize) -> Instant {
        let times = self.up_to(count, PATIENCE).await;
        assert!(times.len() == count, "only {} of {count} Nodes changed in time", times.len());
        times[count - 1]
    }
}

async fn open(client: &Client, key: &str, version: &str) -> BoxStream<'static, io::Result<String>> {
    let uri = format!("/api/v1/nodes?watch=true&resourceVersion={version}&labelSelector={key}");
    let request = Request::get(uri).header("accept", METADATA_ONLY).body(Vec::new());
    let stream = client.request_stream(request.expect("a valid request")).await;
    stream.expect("watch Nodes").lines().boxed()
}
