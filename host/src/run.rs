//! Wires the host together and runs it until a signal.

use std::sync::Arc;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::health::Health;
use crate::plugins::registry::{Registry, Sources};
use crate::settings::Settings;
use crate::{cluster, config, election, leader, metrics, node, server};

/// Fails only on a wrong setting, and only at start.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let shutdown = on_signal().context("cannot listen for signals")?;
    let version = env!("CARGO_PKG_VERSION");
    let controllers: Vec<_> = settings.controllers.iter().map(|each| each.name()).collect();
    tracing::info!(version, controllers = controllers.join(","), "starting wasm-ccm");
    metrics::gauge("wasm_ccm_build_info", "Always 1.", &["version"]).with(&[version]).set(1.0);

    anyhow::ensure!(!settings.dry_run, "--dry-run is not available in this build");
    let health = Health::new();
    health.set("start", Err("still starting".into()));
    let client = cluster::client::connect(&settings.api)?;
    let _server = server::start(&settings.serving, health.clone())?;
    let nodes = node::watch_all(client.clone(), Some(health.clone()));

    // The Lease is taken only by a replica that has all it needs to work.
    let prepare = async {
        let config = config::source::follow(&settings, &client, &health).await?;
        let sources = Sources::open(&settings, &client, config, &health)?;
        let registry = Registry::start(&settings, &client, sources, &health).await?;
        nodes.synced().await;
        anyhow::Ok(registry)
    };
    let Some(registry) = shutdown.run_until_cancelled(prepare).await.transpose()? else {
        return Ok(());
    };
    health.set("start", Ok(()));

    let settings = Arc::new(settings);
    let lead = |term| leader::lead(term, settings.clone(), nodes.clone(), registry.clone());
    election::run(client, settings.election.as_ref(), &health, shutdown, lead).await;
    Ok(())
}

/// Cancelled by SIGTERM or SIGINT. A second signal ends the process without waiting.
fn on_signal() -> std::io::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let shutdown = CancellationToken::new();
    let trigger = shutdown.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if trigger.is_cancelled() {
                std::process::exit(1);
            }
            tracing::info!("stopping");
            trigger.cancel();
        }
    });
    Ok(shutdown)
}
