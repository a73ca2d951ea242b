//! `wasm-ccm repair NODE...`: has the host correct a zone and region, which it never does unasked.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, anyhow};
use http::Method;
use serde_json::json;
use wasm_ccm_base::names::object_name;
use wasm_ccm_base::output::Output;
use wasm_ccm_base::progress;
use wasm_ccm_base::text::printable;
use wasm_ccm_controllers::desired_state::change::Change;
use wasm_ccm_kube::client;
use wasm_ccm_kube::node::{Node, keys};

use super::ClusterArgs;
use crate::plan::render::change_line;

/// Longer than a failover.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(after_help = "Volumes that were made for the old zone stay there.")]
pub struct Args {
    #[arg(value_name = "NODE", required = true, value_parser = object_name)]
    nodes: Vec<String>,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = args.cluster.connect()?;
    let mut repaired = BTreeMap::new();
    for name in &args.nodes {
        let work = progress::during(
            format!("Waiting for the leader to repair {name}"),
            repair(&client, name),
        );
        repaired.insert(name, work.await.with_context(|| format!("node {name}"))?);
    }
    args.output.print(&repaired, |repaired| {
        let node = |(name, changes): (&&String, &Vec<Change>)| {
            if changes.is_empty() {
                return format!(
                    "node {name} already has the zone and region that its provider gives\n"
                );
            }
            let lines: String =
                changes.iter().map(|it| format!("  {}\n", change_line(it))).collect();
            format!("node {name}\n{lines}")
        };
        repaired.iter().map(node).collect()
    })
}

async fn repair(client: &kube::Client, name: &str) -> anyhow::Result<Vec<Change>> {
    let send = async |method: Method, body: String| {
        let request = http::Request::builder()
            .method(method)
            .uri(format!("/api/v1/nodes/{name}"))
            .header(http::header::CONTENT_TYPE, "application/merge-patch+json")
            .body(body.into_bytes())?;
        let node = client.request::<Node>(request).await;
        node.map_err(|error| anyhow!(printable(&client::describe(&error))))
    };
    let request = json!({"metadata": {"annotations": {keys::REPAIR_TOPOLOGY: "true"}}});
    let before = send(Method::PATCH, request.to_string()).await?;
    // The host removes the annotation in the write that repairs the labels.
    let poll = async {
        loop {
            tokio::time::sleep(Duration::from_millis(100)).await;
            let node = send(Method::GET, String::new()).await?;
            if node.annotations.get(keys::REPAIR_TOPOLOGY).is_none() {
                return anyhow::Ok(node);
            }
        }
    };
    let after = tokio::time::timeout(PATIENCE, poll).await.ok().with_context(|| {
        format!(
            "the request stands, but no leader has carried it out: see `wasm-ccm explain {name}`"
        )
    })??;
    let change = |key: &&str| Change {
        kind: "label".to_owned(),
        key: (*key).to_owned(),
        before: before.label(key).map(str::to_owned),
        after: after.label(key).map(str::to_owned),
        plugin: None,
    };
    let changes = keys::ZONE.iter().chain(&keys::REGION).map(change);
    Ok(changes.filter(|change| change.before != change.after).collect())
}
