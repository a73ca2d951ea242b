//! When each Node got a label, seen at the least cost to the machine under measurement.

use std::time::{Duration, Instant};

use futures::{AsyncBufReadExt, StreamExt};
use http::Request;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use wasm_ccm_harness::ControlPlane;

const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const PATIENCE: Duration = Duration::from_secs(180);

pub struct Sightings {
    /// One time per Node, oldest first.
    times: Vec<Instant>,
    incoming: mpsc::UnboundedReceiver<Instant>,
    _reader: JoinSet<()>,
}

impl Sightings {
    /// Starts to count the Nodes that have, or get, a label with this key.
    pub async fn watch(plane: &ControlPlane, key: &str) -> Self {
        let uri = format!("/api/v1/nodes?watch=true&resourceVersion=0&labelSelector={key}");
        let request = Request::get(uri).header("accept", METADATA_ONLY).body(Vec::new());
        let stream = plane.client().request_stream(request.expect("a valid request")).await;
        let mut lines = Box::pin(stream.expect("watch Nodes").lines());
        let (sender, incoming) = mpsc::unbounded_channel();
        let mut reader = JoinSet::new();
        reader.spawn(async move {
            while let Some(Ok(line)) = lines.next().await {
                if line.starts_with(r#"{"type":"ADDED""#) && sender.send(Instant::now()).is_err() {
                    return;
                }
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
