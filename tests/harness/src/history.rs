//! Every version of every Node, to prove that a state never existed.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::WatchEvent;
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use crate::{ControlPlane, NodeView, eventually};

#[derive(Default)]
struct Record {
    versions: Vec<Node>,
    deleted: Vec<Node>,
    gap: Option<String>,
}

/// A watch on all Nodes, from [`ControlPlane::record_nodes`] until it is dropped.
pub struct NodeHistory {
    nodes: Api<Node>,
    record: Arc<Mutex<Record>>,
    task: JoinHandle<()>,
}

impl ControlPlane {
    pub async fn record_nodes(&self) -> NodeHistory {
        let list = self.nodes().list(&Default::default()).await.expect("list Nodes");
        let version = list.metadata.resource_version.expect("a list has a version");
        let record = Arc::new(Mutex::new(Record { versions: list.items, ..Record::default() }));
        NodeHistory {
            nodes: self.nodes(),
            task: tokio::spawn(follow(self.nodes(), version, record.clone())),
            record,
        }
    }
}

impl NodeHistory {
    /// Every version of every Node up to now, oldest first.
    pub async fn all(&self) -> Vec<Node> {
        self.catch_up().await;
        self.record.lock().versions.clone()
    }

    /// Every version of one Node up to now, oldest first.
    pub async fn versions(&self, name: &str) -> Vec<Node> {
        self.catch_up().await;
        self.record.lock().versions.iter().filter(|node| node.name() == name).cloned().collect()
    }

    /// The last state of each Node deleted up to now.
    pub async fn deleted(&self) -> Vec<Node> {
        self.catch_up().await;
        self.record.lock().deleted.clone()
    }

    async fn catch_up(&self) {
        let known = self.record.lock().versions.clone();
        let present = self.nodes.list(&Default::default()).await.expect("list Nodes").items;
        let newest = present.iter().map(revision).max();
        let gone: Vec<&Node> = known.iter().filter(|node| !contains(&present, node)).collect();
        eventually("the Node watch to catch up", async || {
            let record = self.record.lock();
            assert!(record.gap.is_none(), "the Node history has a gap: {:?}", record.gap);
            record.versions.iter().map(revision).max() >= newest
                && gone.iter().all(|node| contains(&record.deleted, node))
        })
        .await;
    }
}

impl Drop for NodeHistory {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn contains(nodes: &[Node], node: &Node) -> bool {
    nodes.iter().any(|other| other.metadata.uid == node.metadata.uid)
}

fn revision(node: &Node) -> u64 {
    node.metadata
        .resource_version
        .as_deref()
        .and_then(|text| text.parse().ok())
        .expect("a numeric version")
}

async fn follow(nodes: Api<Node>, mut version: String, record: Arc<Mutex<Record>>) {
    loop {
        if let Ok(events) = nodes.watch(&Default::default(), &version).await {
            let mut events = pin!(events);
            while let Some(Ok(event)) = events.next().await {
                let mut record = record.lock();
                let (list, node) = match event {
                    WatchEvent::Added(node) | WatchEvent::Modified(node) => {
                        (&mut record.versions, node)
                    }
                    WatchEvent::Deleted(node) => (&mut record.deleted, node),
                    WatchEvent::Bookmark(_) => continue,
                    WatchEvent::Error(status) => {
                        record.gap = Some(format!("{status:?}"));
                        return;
                    }
                };
                version = revision(&node).to_string();
                list.push(node);
            }
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
