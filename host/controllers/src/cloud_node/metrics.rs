//! The node controller's metrics, under upstream's names where they mean the same.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use wasm_ccm_base::metrics::{CounterVec, GaugeVec, HistogramVec, counter, gauge, histogram};
use wasm_ccm_kube::node::Node;
use wasm_ccm_kube::watch::Change;

use crate::node_writer::WriteError;

const QUEUE: &[&str] = &["Nodes"];

static DEPTH: GaugeVec =
    gauge("workqueue_depth", "Objects that are due to be looked at.", &["name"]);
static ADDS: CounterVec =
    counter("workqueue_adds_total", "Times that an object became due.", &["name"]);
static RETRIES: CounterVec =
    counter("workqueue_retries_total", "Times that work on an object failed.", &["name"]);
static UPDATES: HistogramVec = histogram(
    "wasm_ccm_node_update_duration_seconds",
    "Time to write one Node's changes.",
    &["result"],
);
static FIRST_SYNC: HistogramVec = histogram(
    "node_controller_initial_node_sync_delay_seconds",
    "Time from a new Node's creation until it was initialized.",
    &[],
);
static OPENED: HistogramVec = histogram(
    "node_controller_cloud_provider_taint_removal_delay_seconds",
    "Time from a Node's creation until its uninitialized taint was removed.",
    &[],
);

static WAITING: GaugeVec = gauge(
    "wasm_ccm_nodes_waiting",
    "Nodes that have the uninitialized taint, as the leader sees them.",
    &[],
);

/// Counts waiting Nodes for the length of a term.
#[derive(Default)]
pub struct Waiting(usize);

impl Waiting {
    pub fn count(&mut self, change: &Change<Node>) {
        let waits = |node: &Option<Arc<Node>>| {
            usize::from(node.as_ref().is_some_and(|node| !node.is_initialized()))
        };
        self.0 = (self.0 + waits(&change.new)).saturating_sub(waits(&change.old));
        WAITING.with(&[]).set(self.0 as f64);
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        WAITING.with(&[]).set(0.0);
    }
}

fn age(node: &Node) -> f64 {
    let created = UNIX_EPOCH + Duration::from_millis(node.created_ms);
    SystemTime::now().duration_since(created).unwrap_or_default().as_secs_f64()
}

pub fn queued() {
    ADDS.with(QUEUE).inc();
}

pub fn depth(due: usize) {
    DEPTH.with(QUEUE).set(due as f64);
}

pub fn opened(node: &Node) {
    FIRST_SYNC.with(&[]).observe(age(node));
    OPENED.with(&[]).observe(age(node));
}

pub fn written(result: &Result<(), WriteError>, took: Duration) {
    let outcome = match result {
        Ok(()) => "written",
        Err(WriteError::Conflict | WriteError::Gone) => "conflict",
        Err(WriteError::Failed(_)) => "failed",
    };
    UPDATES.with(&[outcome]).observe(took.as_secs_f64());
    RETRIES.with(QUEUE).inc_by(result.is_err().into());
}
