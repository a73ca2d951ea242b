//! The Service controller's metrics, under upstream's names where they mean the same.

use tokio::time::Instant;
use wasm_ccm_base::metrics::{CounterVec, HistogramVec, counter, histogram};

static SYNCS: CounterVec =
    counter("wasm_ccm_service_syncs_total", "Passes over a Service's balancer.", &["outcome"]);
static UPDATES: CounterVec = counter(
    "service_controller_loadbalancer_sync_total",
    "Passes caused by a change of backends.",
    &[],
);
static UPDATE_ERRORS: CounterVec =
    counter("service_controller_nodesync_error_total", "Changes of backends that failed.", &[]);
static UPDATE_TIME: HistogramVec = histogram(
    "service_controller_update_loadbalancer_host_latency_seconds",
    "Time of one pass that changes a balancer's backends.",
    &[],
);
static UPDATE_DELAY: HistogramVec = histogram(
    "service_controller_nodesync_latency_seconds",
    "Time from the latest change of a Node to the end of such a pass.",
    &[],
);

pub fn synced(outcome: &str) {
    SYNCS.with(&[outcome]).inc();
}

pub fn backends_updated(nodes_changed: Instant, began: Instant, has_failed: bool) {
    UPDATES.with(&[]).inc();
    UPDATE_ERRORS.with(&[]).inc_by(has_failed.into());
    UPDATE_TIME.with(&[]).observe(began.elapsed().as_secs_f64());
    UPDATE_DELAY.with(&[]).observe(nodes_changed.elapsed().as_secs_f64());
}
