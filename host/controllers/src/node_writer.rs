//! The only code that writes to Nodes.
//!
//! Every write carries the version of the Node that it was decided on, so a decision made on stale
//! data fails instead of landing.

use std::collections::HashSet;
use std::sync::Arc;

use http::{Method, Request, header};
use serde_json::{Map, Value, json};
use wasm_ccm_kube::client;
use wasm_ccm_kube::node::managed::Kind;
use wasm_ccm_kube::node::{Address, Node};
use wasm_ccm_kube::watch::{Store, wire};

use crate::desired_state::diff::Update;

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    /// Nothing of the failed request was stored. The store is up to date: decide again.
    #[error("the Node changed meanwhile")]
    Conflict,
    #[error("the Node no longer exists")]
    Gone,
    /// The write may or may not have been stored.
    #[error("{0}")]
    Failed(String),
}

#[derive(Clone)]
pub struct Writer {
    client: kube::Client,
    nodes: Store<Node>,
}

const MERGE: &str = "application/merge-patch+json";
/// It costs the API server a quarter less, which need not turn the Node into JSON and back.
const STRATEGIC: &str = "application/strategic-merge-patch+json";

impl Writer {
    /// `client` is the term's fenced one.
    pub fn new(client: kube::Client, nodes: Store<Node>) -> Self {
        Self { client, nodes }
    }

    /// Writes the addresses, then everything else in one request.
    pub async fn update(&self, node: &Arc<Node>, update: &Update) -> Result<(), WriteError> {
        let mut version = node.resource_version.clone();
        if let Some(addresses) = &update.addresses {
            let (kind, list) = address_patch(&node.addresses, addresses);
            let patch =
                json!({"metadata": {"resourceVersion": version}, "status": {"addresses": list}});
            version = self.patch(node, "/status", kind, &patch).await?;
        }
        if let Some(mut patch) = main_patch(node, update) {
            patch["metadata"]["resourceVersion"] = json!(version);
            self.patch(node, "", STRATEGIC, &patch).await?;
        }
        Ok(())
    }

    /// Sets one entry of `status.conditions`, and leaves the others.
    pub async fn set_condition(
        &self,
        node: &Node,
        kind: &str,
        status: bool,
        reason: &str,
        message: &str,
    ) -> Result<(), WriteError> {
        let now = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let condition = json!({
            "type": kind,
            "status": if status { "True" } else { "False" },
            "reason": reason,
            "message": message,
            "lastHeartbeatTime": now,
            "lastTransitionTime": now,
        });
        let patch = json!({"metadata": {"resourceVersion": node.resource_version}, "status": {"conditions": [condition]}});
        self.patch(node, "/status", STRATEGIC, &patch).await.map(drop)
    }

    /// Deletes exactly this version of exactly this Node.
    pub async fn delete(&self, node: &Node) -> Result<(), WriteError> {
        let options =
            json!({"preconditions": {"uid": node.uid, "resourceVersion": node.resource_version}});
        let request = request(Method::DELETE, node, "", "application/json", options.to_string())?;
        match self.client.request_text(request).await {
            Ok(_) => Ok(()),
            Err(error) => Err(self.explain(node, &error).await),
        }
    }

    /// Returns the Node's new version.
    async fn patch(
        &self,
        node: &Node,
        part: &str,
        content_type: &str,
        patch: &Value,
    ) -> Result<Box<str>, WriteError> {
        let request = request(Method::PATCH, node, part, content_type, patch.to_string())?;
        match wire::request::<Node>(&self.client, request).await {
            Ok(written) => {
                let version = written.resource_version.clone();
                self.nodes.observe_successor(written);
                Ok(version)
            }
            Err(error) => Err(self.explain(node, &error).await),
        }
    }

    async fn explain(&self, node: &Node, error: &kube::Error) -> WriteError {
        match client::status_code(error) {
            Some(404) => WriteError::Gone,
            Some(409) => self.catch_up(node).await.err().unwrap_or(WriteError::Conflict),
            _ => WriteError::Failed(client::describe(error)),
        }
    }

    /// Reads the Node rather than wait for the watch, which may be the very thing that is behind.
    async fn catch_up(&self, node: &Node) -> Result<(), WriteError> {
        let request = request(Method::GET, node, "", "application/json", String::new())?;
        match wire::request::<Node>(&self.client, request).await {
            Ok(current) => {
                self.nodes.observe(current);
                Ok(())
            }
            Err(error) if client::status_code(&error) == Some(404) => Err(WriteError::Gone),
            Err(error) => Err(WriteError::Failed(client::describe(&error))),
        }
    }
}

fn request(
    method: Method,
    node: &Node,
    part: &str,
    content_type: &str,
    body: String,
) -> Result<Request<Vec<u8>>, WriteError> {
    Request::builder()
        .method(method)
        .uri(format!("/api/v1/nodes/{}{part}", node.name))
        .header(header::CONTENT_TYPE, content_type)
        .body(body.into_bytes())
        .map_err(|error| WriteError::Failed(error.to_string()))
}

/// The kind of patch that leaves exactly the `new` list, and that list in it.
///
/// A strategic patch merges addresses by type unless told to replace them. Even then it sorts those
/// of one type together, and older servers store the directive itself where there was no list.
fn address_patch(old: &[Address], new: &[Address]) -> (&'static str, Value) {
    let runs: Vec<_> = new.chunk_by(|a, b| a.kind == b.kind).map(|run| run[0].kind).collect();
    let is_grouped = runs.len() == runs.iter().collect::<HashSet<_>>().len();
    if old.is_empty() || !is_grouped {
        return (MERGE, json!(new));
    }
    (STRATEGIC, new.iter().map(|it| json!(it)).chain([json!({"$patch": "replace"})]).collect())
}

fn main_patch(node: &Node, update: &Update) -> Option<Value> {
    let mut patch = Value::Object(Map::new());
    for ((kind, key), value) in &update.keys {
        match kind {
            Kind::Label => patch["metadata"]["labels"][&**key] = json!(value),
            Kind::Annotation => patch["metadata"]["annotations"][&**key] = json!(value),
            Kind::Taint => {}
        }
    }
    if let Some(taints) = update.taints(node) {
        patch["spec"]["taints"] = json!(taints);
    }
    if let Some(id) = &update.provider_id {
        patch["spec"]["providerID"] = json!(id);
    }
    if let Some(cidrs) = &update.pod_cidrs {
        patch["spec"]["podCIDR"] = json!(cidrs.first());
        patch["spec"]["podCIDRs"] = json!(cidrs);
    }
    patch.as_object().is_some_and(|fields| !fields.is_empty()).then_some(patch)
}
