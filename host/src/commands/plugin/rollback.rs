//! `plugin rollback`: runs the version before the present one.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use http::Method;
use serde_json::json;

use super::progress;
use crate::cluster::client;
use crate::commands::{ClusterArgs, Output, object_name};
use crate::config_map::{self, ConfigMap};
use crate::plugins::saved::{self, ROLLBACK_ANNOTATION, State, Status};
use crate::plugins::version::short;
use crate::text::printable;

/// Enough to pull and compile the earlier version again.
const PATIENCE: Duration = Duration::from_secs(120);

/// Return to a plugin's previous version, until its ConfigMap next changes
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = object_name)]
    name: String,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (client, namespace, name) = (args.cluster.connect()?, &args.cluster.namespace, &args.name);
    let send = async |method, body: Option<serde_json::Value>| {
        let map = config_map::send::<ConfigMap>(
            &client,
            method,
            namespace,
            &saved::status_name(name),
            body.as_ref(),
        )
        .await;
        let map = map.map_err(|error| match client::status_code(&error) {
            Some(404) => anyhow!(
                "no leader has recorded a plugin {name} in {namespace}: see `wasm-ccm plugin list`"
            ),
            _ => anyhow!(client::describe(&error)),
        })?;
        Status::read(&map).context("its status is damaged: wait for the leader to write it again")
    };
    let before = send(Method::GET, None).await?;
    let target = before.previous.with_context(|| format!("{name} has no previous version"))?;
    send(Method::PATCH, Some(json!({"metadata": {"annotations": {ROLLBACK_ANNOTATION: format!("{} {target}", before.wanted)}}}))).await?;

    let wait = async {
        loop {
            tokio::time::sleep(Duration::from_millis(100)).await;
            let status = send(Method::GET, None).await?;
            match &status.error {
                _ if status.current.as_ref() == Some(&target) && status.state != State::Loading => {
                    return Ok(status);
                }
                _ if status.wanted != before.wanted => {
                    bail!("the ConfigMap of {name} changed meanwhile, which ends the rollback")
                }
                Some(error) if status.state == State::Refused && status.error != before.error => {
                    bail!("version {} cannot run: {}", short(&target), printable(error));
                }
                _ => {}
            }
        }
    };
    let status = progress::during(
        format!("Waiting for the leader to run {}", short(&target)),
        tokio::time::timeout(PATIENCE, wait),
    )
    .await;
    let status = status.map_err(|_| {
        anyhow!("the request stands, but no leader has carried it out: see `wasm-ccm plugin list`")
    })??;
    args.output.print(&status, |_| {
        format!("{name} runs version {} until its ConfigMap next changes.", short(&target))
    })
}
