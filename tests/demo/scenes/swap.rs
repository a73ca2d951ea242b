//! A labeling policy is planned, applied and swapped, and a harmful version is refused.

use serde_json::json;
use wasm_ccm_harness::{NAMESPACE, NodeView};

use crate::stage::Stage;
use crate::view::{self, Column};

const FILE: &str = "tiers.json";
const TIER: &str = "example.com/tier";
const COLUMNS: [Column; 2] =
    [Column("TIER", |node| node.label(TIER).map(Into::into)), view::TAINTS];

pub async fn play(stage: &mut Stage) {
    stage.grant("tiers: {taints: [example.com/*]}").await;

    view::heading("A rule labels the web nodes. The plan shows what it would do");
    write(stage, "  - when: node.name.startsWith('web-')\n    labels: {example.com/tier: web}");
    stage.show(&["plan", "-f", FILE]).await;
    apply(stage).await;
    stage.plane.wait_label("web-1", TIER, "web").await;
    view::nodes(&stage.plane, &COLUMNS).await;

    view::heading("A new version is swapped in while the host runs");
    write(stage, "  - labels: {example.com/tier: {cel: \"node.name.split('-')[0]\"}}");
    apply(stage).await;
    stage.plane.wait_label("cp-1", TIER, "cp").await;
    stage.plane.wait_label("db-1", TIER, "db").await;
    view::nodes(&stage.plane, &COLUMNS).await;

    view::heading(
        "This one would evict every pod. It is refused, and the last good one keeps running",
    );
    write(stage, "  - taints: {example.com/drain: NoExecute}\n    keepTaints: true");
    apply(stage).await;
    stage.plane.wait_event("tiers", "PluginRefused", "evict").await;
    stage.show(&["plugin", "list"]).await;
    view::nodes(&stage.plane, &COLUMNS).await;
}

fn write(stage: &Stage, rules: &str) {
    view::output(rules);
    let map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "tiers", "namespace": NAMESPACE, "labels": {"wasm-ccm.io/plugin": "true"}},
        "data": {"plugin.yaml": "source: builtin:rules", "config": format!("transformations:\n{rules}\n")},
    });
    stage.plane.write_file(FILE, map.to_string());
}

async fn apply(stage: &Stage) {
    view::command(&["kubectl", "apply", "-f", FILE]);
    stage.plane.kubectl().current_dir(stage.plane.dir()).args(["apply", "-f", FILE]).ok().await;
}
